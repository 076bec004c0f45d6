//! Where Towline's binaries are.
//!
//! Cargo builds a package's binaries only for that package's own tests, so the harness builds them,
//! once in each test process. `TOWLINE_BIN_DIR` names a folder of binaries to test instead.

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

static FOLDER: LazyLock<Result<PathBuf, String>> =
    LazyLock::new(|| match env::var_os("TOWLINE_BIN_DIR") {
        Some(folder) => Ok(std::path::absolute(folder).unwrap()),
        None => build(),
    });

pub(crate) fn path(name: &str) -> PathBuf {
    match &*FOLDER {
        Ok(folder) => folder.join(name),
        Err(errors) => panic!("cannot build the binaries:\n{errors}"),
    }
}

fn build() -> Result<PathBuf, String> {
    // A test is <target>/<profile>/deps/<name>, and the fault suite is one level up.
    let test = env::current_exe().unwrap();
    let folder = test
        .ancestors()
        .skip(1)
        .find(|folder| !folder.ends_with("deps"))
        .unwrap();
    let profile = match folder.file_name().unwrap().to_str().unwrap() {
        "debug" => "dev",
        other => other,
    };
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["build", "--workspace", "--bins", "--profile", profile])
        .arg("--target-dir")
        .arg(folder.parent().unwrap())
        .current_dir(env!("CARGO_MANIFEST_DIR"));
    let output = cargo.output().unwrap();
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    Ok(folder.to_owned())
}
