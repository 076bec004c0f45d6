//! Where Towline's binaries are.
//!
//! Cargo builds a package's binaries only for that package's own tests, so the harness builds them,
//! once in each test process. `TOWLINE_BIN_DIR` names a folder of binaries to test instead.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

static FOLDER: LazyLock<Result<PathBuf, String>> =
    LazyLock::new(|| match env::var_os("TOWLINE_BIN_DIR") {
        Some(folder) => Ok(std::path::absolute(folder).unwrap()),
        None => build(),
    });

/// A version of Towline.
#[derive(Clone, Copy, Debug)]
pub enum Build {
    Today,
    /// As `tests/released.sh` builds it.
    Released,
}

impl Build {
    /// The top of its source tree.
    pub fn source(self) -> PathBuf {
        match self {
            Self::Today => repository().to_owned(),
            Self::Released => released("source"),
        }
    }

    pub fn binary(self, name: &str) -> PathBuf {
        match (self, &*FOLDER) {
            (Self::Released, _) => released(&format!("debug/{name}")),
            (Self::Today, Ok(folder)) => folder.join(name),
            (Self::Today, Err(errors)) => panic!("cannot build the binaries:\n{errors}"),
        }
    }
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn released(name: &str) -> PathBuf {
    let path = repository().join("target/released").join(name);
    assert!(path.exists(), "no {path:?}; run tests/released.sh");
    path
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
