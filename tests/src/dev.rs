//! A running `towline dev`.

use crate::{Api, Folder, Instance, Process, Program};

pub struct Dev {
    pub process: Process,
    pub instance: Instance,
}

impl Dev {
    /// Keeps its state in `home/state`, and works in `home/workspace`.
    pub async fn start(home: &Folder, flags: &[&str]) -> Self {
        let mut process = Self::program(home).args(&["--json"]).args(flags).spawn();
        let ready = process.ready().await;
        let mut api = Api::at(ready["url"].as_str().unwrap());
        if let Some(token) = ready["token"].as_str() {
            api = api.with_token(token);
        }
        Self {
            process,
            instance: api.instance(ready["instance_id"].as_str().unwrap()),
        }
    }

    pub fn program(home: &Folder) -> Program {
        std::fs::create_dir_all(home.path("workspace")).unwrap();
        Program::towline("towline")
            .env("TOWLINE_LISTEN", "127.0.0.1:0")
            .env("TOWLINE_SSH_LISTEN", "127.0.0.1:0")
            .args(&["dev"])
            .args(&["--state-dir", &home.path("state")])
            .args(&["--workspace", &home.path("workspace")])
    }
}
