//! Settings as people write and save them.

use serde_json::json;
use towline_tests::{Executor, Folder, Frontend, Program, Stack};

#[tokio::test]
async fn a_file_from_windows_runs_its_agent_as_a_clean_one_does() {
    let folder = Folder::empty();
    for quotes in ["'''", r#"""""#] {
        let clean = format!("# Mine\nagent = {quotes}\ntrue\nif true; then\n  cat\nfi\n{quotes}\n");
        let file = folder.write("file", format!("\u{feff}{}", clean.replace('\n', "\r\n")));
        let stack = Stack::with(&[], &["--config", &file]).await;
        let answer = stack.input(json!({"prompt": "hello"})).await.ok();
        assert_eq!(answer["result"], "hello");
    }
}

#[tokio::test]
async fn a_tilde_in_a_file_a_variable_or_a_flag_is_the_home_directory() {
    let home = Folder::empty();
    home.write("frontend.toml", "state_dir = '~/state'");
    let token = Program::towline("towline-frontend").args(&["token", "--config=~/frontend.toml"]);
    token
        .after(&format!("HOME='{}'", home.root()))
        .output()
        .await;
    assert!(home.has("state/registry.db"));

    let frontend = Frontend::start(&[]).await;
    let instance = frontend.api().create().await;
    home.write("join", &instance.join);
    home.write(
        "executor.toml",
        "join_file = '~/join'\nworkspace = '~/a b'\nagent = 'pwd'",
    );
    let _executor = Executor::program("")
        .env("TOWLINE_CONFIG", "~/executor.toml")
        .args(&["--data-dir=~"])
        .after(&format!("HOME='{}'", home.root()))
        .spawn();
    let answer = instance.input(json!({"prompt": "go"})).await.ok();
    assert_eq!(answer["result"], home.path("a b") + "\n");
    assert!(home.has("sessions"));
}

#[tokio::test]
async fn so_is_one_in_a_sqlite_url() {
    let home = Folder::empty();
    let token =
        Program::towline("towline-frontend").args(&["token", "--database-url=sqlite://~/a.db"]);
    token
        .after(&format!("HOME='{}'", home.root()))
        .output()
        .await;
    assert!(home.has("a.db"));
}

#[tokio::test]
async fn another_users_tilde_is_refused() {
    let executor = Executor::program("").env("TOWLINE_WORKSPACE", "~ann/work");
    let message = executor.refusal().await;
    assert!(
        message.contains("~ann/work") && message.contains("not expanded"),
        "{message}"
    );
}
