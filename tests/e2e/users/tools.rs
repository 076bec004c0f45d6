//! Search, edit and a turn's changes have their user's rights.

use std::os::unix::fs::chown;

use serde_json::json;

use super::{ANN, BOB, Switching, TEAM, owner};
use crate::files::call;

#[tokio::test]
#[ignore = "needs root"]
async fn no_thread_of_a_search_reads_another_users_file() {
    let stack = Switching::start(&[]).await;
    for number in 0..300 {
        let name = format!("shared/{number}");
        chown(stack.machine.write(&name, "secret"), Some(BOB), None).unwrap();
        stack.machine.chmod(&name, 0o600);
    }
    for (user, matches, unreadable) in [("", 0, 100), ("bob", 300, 0)] {
        let search = call(&stack, "GET search", &stack.machine.path("shared"));
        let found = search
            .query("pattern", "secret")
            .query("user", user)
            .await
            .ok();
        let count = |name| found[name].as_array().map_or(0, Vec::len);
        assert_eq!(
            [count("matches"), count("unreadable")],
            [matches, unreadable]
        );
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn an_edit_by_a_member_of_the_files_group_keeps_its_owner() {
    let stack = Switching::start(&[]).await;
    let path = stack.machine.write("bob/a", "old");
    chown(&path, Some(ANN), Some(TEAM)).unwrap();
    stack.machine.chmod("bob/a", 0o660);
    let edit = call(&stack, "POST edit", "~/a").query("user", "bob");
    edit.json(json!({"old": "old", "new": "new"})).await.ok();
    assert_eq!(stack.machine.text("bob/a"), "new");
    assert_eq!(
        (owner(&path), &*stack.machine.mode("bob/a")),
        ((ANN, TEAM), "0660")
    );
}

#[tokio::test]
#[ignore = "needs root"]
async fn changes_name_only_what_the_agent_can_see() {
    let agent = "touch begun; while [ -e begun ]; do sleep 0.01; done; touch mine";
    let stack = Switching::start(&["--agent", agent]).await;
    stack.disk().directory("roots");
    stack.disk().chmod("roots", 0o700);
    let turn = stack
        .input(json!({"prompt": "go", "changes": true}))
        .in_background();
    towline_tests::until("the agent begins", async || stack.disk().has("begun")).await;
    stack.disk().write("roots/secret", "");
    std::fs::remove_file(stack.path("begun")).unwrap();
    let mine = json!([{"path": stack.path("mine"), "type": "created"}]);
    assert_eq!(turn.await.ok()["changes"], mine);
}
