//! Settings, and what a daemon says when it cannot start or connect.

use towline_tests::{Executor, Folder, Frontend, Program, Relay, until};

#[track_caller]
fn assert_mentions(message: &str, words: &[&str]) {
    for word in words {
        assert!(message.contains(word), "no {word:?} in: {message}");
    }
}

#[tokio::test]
async fn help_lists_the_general_settings_under_no_topic() {
    for (name, args, flags) in [
        (
            "towline-frontend",
            ["token", "-h"].as_slice(),
            ["--config"].as_slice(),
        ),
        ("towline-frontend", &["-h"], &["--config", "--log-level"]),
        (
            "towline-executor",
            &["-h"],
            &["--config", "--log-level", "--shutdown-grace"],
        ),
    ] {
        let help = Program::towline(name).args(args).output().await;
        let (_, options) = help.split_once("\nOptions:\n").unwrap();
        let lines = options.lines();
        let general = lines.take_while(|line| line.is_empty() || line.starts_with(' '));
        assert_mentions(&general.collect::<String>(), flags);
    }
}

#[tokio::test]
async fn a_flag_beats_a_variable_which_beats_the_file() {
    let (frontend, folder) = (Frontend::start(&[]).await, Folder::empty());
    let config = folder.write("executor.toml", "max_files_per_request = 1\n");
    let (variable, flag) = (
        "TOWLINE_MAX_FILES_PER_REQUEST",
        ["--max-files-per-request=3"],
    );
    let by_file = Program::towline("towline-executor").args(&["--config", &config]);
    let by_variable = by_file.clone().env(variable, "2");
    let by_flag = by_variable.clone().args(&flag);
    for (program, expected) in [(by_file, 1), (by_variable, 2), (by_flag, 3)] {
        let instance = frontend.api().create().await;
        let _executor = Executor::spawn(program.env("TOWLINE_JOIN", &instance.join));
        let info = instance.info().await.ok();
        assert_eq!(
            info["accepted_inputs"]["files"]["max_files_per_request"],
            expected
        );
    }
}

#[tokio::test]
async fn the_frontend_and_its_token_command_share_a_file_of_settings() {
    let folder = Folder::empty();
    let settings = format!(
        "state_dir = '{}'\nlisten = '127.0.0.1:0'\ntunnel_listen = '127.0.0.1:0'\nssh_listen = '127.0.0.1:0'\njson = true\n",
        folder.path("not/yet/there")
    );
    let config = ["--config", &folder.write("frontend.toml", settings)];
    let frontend = Program::towline("towline-frontend");
    let token = frontend
        .clone()
        .args(&["token"])
        .args(&config)
        .output()
        .await;
    let mut running = frontend.args(&config).spawn();
    let api = towline_tests::Api::at(running.ready().await["url"].as_str().unwrap());
    api.with_token(token.trim_end()).create().await;
    assert!(folder.has("not/yet/there"));
}

#[tokio::test]
async fn a_bad_setting_stops_either_daemon_and_is_named() {
    let (frontend, folder) = (Frontend::start(&[]).await, Folder::empty());
    let unknown = folder.write("unknown.toml", "shutdown_grease = '1s'");
    let invalid = folder.write("invalid.toml", "shutdown_grace = 'soon'");
    let broken = folder.write("broken.toml", "shutdown_grace =");
    let absent = folder.path("absent.toml");
    let join = frontend.api().create().await.join;
    for daemon in [Frontend::program(&folder), Executor::program(&join)] {
        for (flags, words) in [
            (
                ["--shutdown-grace", "soon"],
                &["--shutdown-grace", "soon"][..],
            ),
            (
                ["--max-upload-size", "lots"],
                &["--max-upload-size", "lots"],
            ),
            (
                ["--config", &unknown],
                &[&unknown, "shutdown_grease", "--help"],
            ),
            (
                ["--config", &invalid],
                &[&invalid, "shutdown_grace", "soon"],
            ),
            (["--config", &broken], &[&broken, "line 1"]),
            (["--config", &absent], &[&absent, "No such file"]),
        ] {
            assert_mentions(&daemon.clone().args(&flags).refusal().await, words);
        }
        let message = daemon.env("TOWLINE_SHUTDOWN_GRACE", "soon").refusal().await;
        assert_mentions(&message, &["shutdown-grace", "soon"]);
    }
}

#[tokio::test]
async fn a_port_in_use_is_named_with_the_flag_that_moves_it() {
    let (first, state) = (Frontend::start(&[]).await, Folder::empty());
    for (flag, address) in [
        ("--listen", first.address()),
        ("--tunnel-listen", &first.tunnel),
        ("--ssh-listen", &first.ssh),
    ] {
        let message = Frontend::program(&state)
            .args(&[flag, address])
            .refusal()
            .await;
        assert_mentions(&message, &[address, "in use", flag]);
    }
}

#[tokio::test]
async fn a_state_directory_that_cannot_be_made_is_named() {
    let folder = Folder::empty();
    let state = folder.write("file", "") + "/state";
    let message = Frontend::program(&folder)
        .args(&["--state-dir", &state])
        .refusal()
        .await;
    assert_mentions(&message, &[&state, "--state-dir"]);
}

#[tokio::test]
async fn no_auth_does_not_start_off_loopback_without_allowed_hosts() {
    // An address reserved for documentation, so that nothing is exposed even if the check fails.
    let flags = ["--no-auth", "--listen=192.0.2.1:0"];
    let message = Frontend::program(&Folder::empty())
        .args(&flags)
        .refusal()
        .await;
    assert_mentions(&message, &["--no-auth", "--allowed-hosts"]);
}

#[tokio::test]
async fn the_token_command_refuses_what_would_never_work() {
    let state = Folder::empty();
    for (flag, value) in [
        ("--scope", "files:everything"),
        ("--instance", "web"),
        ("--ttl", "soon"),
    ] {
        let token = ["token", "--state-dir", state.root(), flag, value];
        let message = Program::towline("towline-frontend")
            .args(&token)
            .refusal()
            .await;
        assert_mentions(&message, &[flag, value]);
    }
}

#[tokio::test]
async fn the_join_string_may_come_from_a_file() {
    let (frontend, folder) = (Frontend::start(&[]).await, Folder::empty());
    let instance = frontend.api().create().await;
    let file = folder.write("join", format!("{}\n", instance.join));
    let _executor =
        Executor::spawn(Program::towline("towline-executor").args(&["--join-file", &file]));
    instance.info().await.ok();
}

#[tokio::test]
async fn an_executor_without_a_join_string_says_how_to_give_one() {
    let executor = Program::towline("towline-executor");
    assert_mentions(&executor.refusal().await, &["TOWLINE_JOIN", "--join-file"]);
    let absent = Folder::empty().path("join");
    assert_mentions(
        &executor.args(&["--join-file", &absent]).refusal().await,
        &[&absent],
    );
}

#[tokio::test]
async fn a_malformed_join_string_stops_the_executor_without_being_echoed() {
    let frontend = Frontend::start(&[]).await;
    let join = frontend.api().create().await.join;
    for wrong in [&join[..join.len() - 9], frontend.api().token()] {
        let message = Executor::program(wrong).refusal().await;
        assert_mentions(&message, &["join string", "POST /api/agent"]);
        assert!(!message.contains(wrong), "{message}");
    }
}

#[tokio::test]
async fn an_unreachable_frontend_is_named_and_dialled_until_it_answers() {
    let relay = Relay::start().await;
    let frontend = Frontend::start(&["--advertise", relay.address()]).await;
    let instance = frontend.api().create().await;
    let executor = Executor::spawn(Executor::program(&instance.join));

    assert_mentions(
        &executor.process.logs(relay.address()).await,
        &["--advertise"],
    );
    until("the executor dials again", async || relay.dials() > 2).await;

    relay.forward_to(&frontend.tunnel);
    instance.info().await.ok();
}

#[tokio::test]
#[ignore = "needs strace"]
async fn the_reason_for_a_refusal_is_written_in_one_piece() {
    let frontend = Frontend::start(&[]).await;
    let executor = Executor::program(&frontend.api().create().await.join);
    let executor = executor.args(&["--workspace=/dev/null/a"]);
    let traced = executor.under(&["strace", "--trace=write", "--string-limit=999"]);
    assert_mentions(
        &traced.refusal().await,
        &[
            "write(2, \"towline-executor: cannot use /dev/null/a as the workspace; choose another with \
             --workspace: Not a directory (os error 20)\\n\"",
        ],
    );
}
