//! `towline dev`: everything from one command.

use serde_json::json;
use towline_tests::{Dev, Folder, Frontend, MB, Program, data_url, noise};

#[tokio::test]
async fn one_command_serves_files_and_an_agent() {
    let home = Folder::empty();
    let mut dev = Dev::start(&home, &["--agent", "cat notes/*.txt .co/uploads/*"]).await;
    let instance = &dev.instance;
    assert_eq!(instance.status().await, "running");
    instance
        .anonymous()
        .info()
        .await
        .error(401, "missing_token");

    let (path, content) = (home.path("workspace/data.bin"), noise(MB));
    instance.upload(&path, &content).await.ok();
    assert_eq!(
        instance.list(&home.path("workspace")).await.ok()["items"][0]["path"],
        path
    );
    instance.download(&path).await.holds(200, &content);

    instance
        .put(&home.path("workspace/notes/a.txt"), "uploaded, ")
        .await
        .ok();
    let file = json!({"name": "b.txt", "data": data_url("text/plain", "attached")});
    let answer = instance
        .input(json!({"prompt": "Read", "files": [file]}))
        .await
        .ok();
    assert_eq!(answer["result"], "uploaded, attached");

    dev.process.stop().await;
}

#[tokio::test]
async fn a_second_run_keeps_the_instance_and_its_token() {
    let home = Folder::empty();
    let mut first = Dev::start(&home, &[]).await;
    first.process.stop().await;
    let second = Dev::start(&home, &[]).await;
    assert_eq!(second.instance.id, first.instance.id);
    second
        .instance
        .with_token(first.instance.api.token())
        .info()
        .await
        .ok();
}

#[tokio::test]
async fn no_auth_needs_no_token() {
    let home = Folder::empty();
    let dev = Dev::start(&home, &["--no-auth"]).await;
    assert_eq!(
        dev.instance.anonymous().info().await.ok()["workspace"],
        home.path("workspace")
    );
}

#[tokio::test]
async fn a_port_in_use_is_named_with_the_flag_that_moves_it() {
    let (frontend, home) = (Frontend::start(&[]).await, Folder::empty());
    let dev = Dev::program(&home).env("TOWLINE_LISTEN", frontend.address());
    let message = dev.refusal().await;
    assert!(
        message.contains(frontend.address()) && message.contains("--listen"),
        "{message}"
    );
}

#[tokio::test]
#[ignore = "needs bash and curl"]
async fn the_lines_that_it_prints_work_when_pasted() {
    let home = Folder::empty();
    let mut dev = Dev::program(&home).args(&["--agent", "cat"]).spawn();
    dev.prints("Ctrl-C").await;
    let printed = dev.stdout();
    assert!(printed.contains("no sandbox"), "{printed}");
    assert!(printed.contains("/console/#token=ey"), "{printed}");

    let lines: Vec<_> = printed
        .lines()
        .filter_map(|line| line.strip_prefix("  "))
        // The command's own lines are among its tests.
        .filter(|line| !line.starts_with(' '))
        // That one asks for a password, and is among the tests of SSH.
        .filter(|line| !line.starts_with("ssh "))
        .collect();
    let bash = Program::system("bash").args(&["-e", "-o", "pipefail", "-c", &lines.join("\n")]);
    let output = bash.output().await;

    for answer in [r#""success":true"#, r#""items":[{"#, r#""status":"done""#] {
        assert!(output.contains(answer), "no {answer} in: {output}");
    }
    assert!(!output.contains(r#""reason""#), "{output}");
}
