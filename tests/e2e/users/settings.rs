//! `default_user` at start, and users where there is none.

use std::os::unix::fs::{chown, lchown};

use serde_json::json;
use towline_tests::{Executor, Folder, Frontend, Stack};

use super::{ANN, BOB, Machine, TEAM, owner};
use crate::process::exec::exec;

#[tokio::test]
async fn without_a_default_user_only_the_executors_own_can_be_named() {
    let stack = Stack::start().await;
    let (own, _) = owner(stack.disk().root());
    let put = |user: &str| stack.put(&stack.path("a"), "x").query("user", user);
    let message = put(&(own + 1).to_string()).await;
    let message = message.error(400, "cannot_switch_user");
    assert!(message.contains("default_user"), "{message}");
    // To the kernel, the last would mean no change.
    for unknown in ["no-such-user", "0:no-such-group", "-1", "4294967295"] {
        put(unknown).await.error(400, "unknown_user");
    }
    assert!(!stack.disk().has("a"));
    put(&own.to_string()).await.ok();
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_default_user_is_a_name_or_numbers_and_gets_a_missing_workspace() {
    let machine = Machine::new();
    for (user, ids) in [
        ("1501", (BOB, BOB)),
        ("ann:team", (ANN, TEAM)),
        ("7000:7001", (7000, 7001)),
    ] {
        let workspace = machine.path(&format!("{user}/work"));
        let flags = ["--default-user", user, "--workspace", &workspace];
        let stack = Stack::with_executor(|program, _| machine.runs(program.args(&flags))).await;
        let file = format!("{workspace}/a");
        stack.put(&file, "x").await.ok();
        assert_eq!([owner(&workspace), owner(&file)], [ids; 2]);
        std::fs::remove_dir_all(&workspace).unwrap();
        exec(&stack, json!({"command": "touch a"})).await.ok();
        assert_eq!([owner(&workspace), owner(&file)], [ids; 2]);
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_workspace_with_roots_files_or_behind_a_users_link_is_not_given_away() {
    let machine = Machine::new();
    machine.write("full/file", "");
    let link = machine.link("ann/work", &machine.directory("empty"));
    lchown(&link, Some(ANN), Some(ANN)).unwrap();
    let full = machine.path("full");
    for (workspace, folder) in [(&*full, "full"), (&link, "empty"), (".", "empty")] {
        let (flags, enter) = (["--workspace", workspace], format!("cd {link}"));
        let stack = Stack::with_executor(|it, _| machine.runs(it.args(&flags).after(&enter))).await;
        exec(&stack, json!({"command": "true"})).await.ok();
        let warning = "cannot write in the workspace";
        stack.executor.process.logs(warning).await;
        assert_eq!(owner(&machine.path(folder)), (0, 0));
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_start_that_could_not_keep_users_apart_is_refused() {
    let (machine, workspace) = (Machine::new(), Folder::empty());
    let frontend = Frontend::start(&[]).await;
    let join = frontend.api().create().await.join;
    let executor = || Executor::program(&join).args(&["--workspace", workspace.root()]);

    let open = machine.directory("open");
    machine.chmod("open", 0o1777);
    let anns = machine.directory("anns");
    chown(&anns, Some(ANN), None).unwrap();
    let through_home = machine.link("to-ann", "ann") + "/data";
    for data in [machine.path("ann/data"), anns, open, through_home] {
        let program = machine.runs(executor().args(&["--data-dir", &data]));
        let said = program.refusal().await;
        assert!(said.contains("users other than root can change"), "{said}");
    }
    assert!(!machine.has("ann/data"));

    let unknown = machine.runs(executor().args(&["--default-user=eve"]));
    assert!(unknown.refusal().await.contains("no user called \"eve\""));
    for (unshare, cause) in [("--user", "runs as root"), ("--map-root-user", "mapped")] {
        let program = executor().args(&["--default-user=1500"]);
        let said = program.under(&["unshare", unshare]).refusal().await;
        assert!(said.contains(cause), "{said}");
    }
}
