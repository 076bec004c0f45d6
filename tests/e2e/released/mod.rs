//! The last release against today: what it stored opens, and its programs still work.
//!
//! `tests/released.sh` builds the release.

mod interfaces;
mod mixed;
mod old_registry;
mod openapi;
mod registry;
mod stored;

use towline_tests::{Build, Folder, Frontend, Program, Stack};

const AGENT: &str = "--agent=tr a-z A-Z";

async fn stack(frontend: Build, executor: Build) -> Stack {
    let frontend = match frontend {
        Build::Today => Frontend::start(&[]).await,
        Build::Released => Frontend::alone_of(frontend, &[]).await,
    };
    Stack::on(frontend, |program, _| program.of(executor).args(&[AGENT])).await
}

/// A script that runs in `home`, with `build`'s `towline` on the `PATH`.
fn shell(build: Build, home: &Folder, script: &str) -> Program {
    let script = format!("export PATH=\"${{1%/*}}:$PATH\" HOME=\"$WORKSTATION\"; cd; {script}");
    Program::towline("towline")
        .of(build)
        .under(&["sh", "-exc", &script, "sh"])
        .env("WORKSTATION", home.root())
}

/// Runs a script of this folder with `build`'s package, whichever one is installed.
fn python(build: Build, script: &str) -> Program {
    let script = format!("{}/e2e/released/{script}", env!("CARGO_MANIFEST_DIR"));
    Program::system("python3")
        .args(&["-B", &script])
        .env("PYTHONPATH", build.source().join("sdk/python/src"))
}
