//! Bundles the console with npm, and writes the list of its files for `serve/console` to embed.
//!
//! The work is done on a copy of the sources in `OUT_DIR`, so the checkout is only read. Without
//! npm or its registry the list is empty, unless `TOWLINE_BUILD_CONSOLE` is `required`.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SETTING: &str = "TOWLINE_BUILD_CONSOLE";

/// From the top of the repository.
const SOURCES: &[&str] = &[
    "console/build.js",
    "console/package.json",
    LOCK,
    "console/src",
    "console/tsconfig.json",
    "sdk/typescript/src",
];
const LOCK: &str = "console/package-lock.json";

/// npm's own patience would hold up a build without a network for minutes.
const INSTALL: &str = "ci --omit=dev --ignore-scripts --prefer-offline --no-audit --no-fund \
    --fetch-retries=1 --fetch-retry-mintimeout=1000 --fetch-timeout=30000";

fn main() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    println!("cargo::rerun-if-env-changed={SETTING}");
    let list = match env::var(SETTING).unwrap_or_default().as_str() {
        "off" => String::new(),
        "required" => bundle(&out).map_err(|cause| format!("cannot build the console: {cause}"))?,
        "" => bundle(&out).unwrap_or_else(|cause| {
            // Another `PATH` may have npm on it.
            println!("cargo::rerun-if-env-changed=PATH");
            println!("cargo::warning=building without the console (see docs/console.md): {cause}");
            String::new()
        }),
        other => return Err(format!("{SETTING} must be required or off, not {other}").into()),
    };
    Ok(fs::write(out.join("console.rs"), format!("&[{list}]"))?)
}

/// Gives the bundle's files as Rust expressions.
fn bundle(out: &Path) -> Result<String> {
    for source in SOURCES {
        // Relative, so that a checkout which has moved is not built again.
        println!("cargo::rerun-if-changed=../{source}");
        replace(&Path::new("..").join(source), &out.join(source))
            .map_err(|cause| format!("cannot copy {source}: {cause}"))?;
    }
    let console = out.join("console");
    let (lock, installed) = (
        fs::read(out.join(LOCK))?,
        console.join("node_modules/.installed"),
    );
    if fs::read(&installed).ok().as_ref() != Some(&lock) {
        run("npm", INSTALL, &console)?;
        fs::write(installed, lock)?;
    }
    run("node", "build.js", &console)?;

    let files = fs::read_dir(console.join("dist"))?.map(|entry| Ok(entry?.file_name()));
    let mut files = files.collect::<io::Result<Vec<_>>>()?;
    files.sort();
    let mut list = String::new();
    let names = files.iter().filter_map(|name| name.to_str());
    for name in names.filter(|name| !name.ends_with(".gz")) {
        let bytes = |suffix| {
            format!(r#"include_bytes!(concat!(env!("OUT_DIR"), "/console/dist/{name}{suffix}"))"#)
        };
        let gzipped = match files.contains(&format!("{name}.gz").into()) {
            true => format!("Some({})", bytes(".gz")),
            false => "None".to_owned(),
        };
        let plain = bytes("");
        writeln!(
            list,
            "Asset {{ name: {name:?}, plain: {plain}, gzipped: {gzipped} }},"
        )?;
    }
    Ok(list)
}

/// Makes `to` a copy of the file or folder `from`, and writable even if that is not.
fn replace(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        return fs::write(to, fs::read(from)?);
    }
    if to.exists() {
        fs::remove_dir_all(to)?;
    }
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        replace(&from.join(&name), &to.join(&name))
    })
}

fn run(program: &str, arguments: &str, folder: &Path) -> Result<()> {
    let output = Command::new(program)
        .args(arguments.split(' '))
        .current_dir(folder)
        .stdin(Stdio::null())
        .output()
        .map_err(|cause| format!("cannot run {program}: {cause}"))?;
    if output.status.success() {
        return Ok(());
    }
    // Cargo shows one line of a warning.
    let said = String::from_utf8_lossy(&output.stderr);
    let said: Vec<_> = said.split_whitespace().take(80).collect();
    Err(format!("{program} failed: {}", said.join(" ")).into())
}
