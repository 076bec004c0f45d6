//! Which frontend is called, and which token it is given.

use towline_tests::{Frontend, Relay, Stack, until};

use super::User;

const DEV: &str = "towline dev --listen 127.0.0.1:0 --ssh-listen 127.0.0.1:0 --agent cat";

#[tokio::test]
async fn a_running_dev_is_found_and_one_that_has_ended_is_not() {
    let user = User::new();
    user.is_told("towline list", "towline dev").await;
    let mut dev = user.starts(DEV);
    dev.prints("--data-binary").await;
    let welcome = dev.stdout();
    let lines: Vec<_> = welcome
        .lines()
        .filter_map(|line| line.strip_prefix("    "))
        .collect();
    let output = user.runs(&lines.join("\n")).await;
    assert!(
        output.contains("os-release\n") && output.contains("What is in this file?"),
        "{output}"
    );
    assert_eq!(
        user.runs("stat -c %a .local/state/towline/running/*").await,
        "600\n"
    );

    dev.kill().await;
    user.is_told("towline list", "no frontend to call").await;
    let mut dev = user.starts(DEV);
    dev.prints("Ctrl-C").await;
    dev.stop().await;
    assert_eq!(user.runs("ls -A .local/state/towline/running").await, "");
}

#[tokio::test]
async fn a_login_is_checked_kept_privately_and_outranks_dev() {
    let (frontend, mut user) = (Frontend::start(&[]).await, User::new());
    user.set("URL", frontend.api().url());
    user.home
        .write("token", format!("\u{feff}{}\r\n", frontend.api().token()));
    user.is_told("echo wrong | towline login $URL", "valid token")
        .await;
    assert!(!user.home.has(".config/towline/login.json"));
    user.runs("towline login $URL/ < token; towline create far")
        .await;
    assert_eq!(
        user.home
            .mode(".config/towline/login.json")
            .trim_start_matches('0'),
        "600"
    );

    let mut dev = user.starts(DEV);
    dev.prints("--url dev").await;
    assert!(user.runs("towline list").await.contains("far"));
    user.is_told("towline ls dev:", "add --url dev").await;
    user.runs("towline --url dev info dev; towline logout; towline info dev")
        .await;
}

#[tokio::test]
async fn a_token_goes_only_to_the_url_that_it_came_with() {
    let (stack, other, relay) = (
        Stack::start().await,
        Frontend::start(&[]).await,
        Relay::start().await,
    );
    relay.forward_to(other.address());
    let mut user = User::of(&stack);
    user.set("OTHER", format!("http://{}", relay.address()));
    user.runs("echo $TOWLINE_TOKEN | towline login $TOWLINE_URL")
        .await;
    user.is_told("towline list --url $OTHER", "token").await;
    user.is_told("TOWLINE_TOKEN= TOWLINE_URL=$OTHER towline list", "token")
        .await;
    until("both calls have passed", async || relay.dials() == 2).await;
    assert!(!String::from_utf8_lossy(&relay.carried()).contains(stack.api.token()));
}

#[tokio::test]
async fn console_prints_a_link_that_logs_in() {
    let stack = Stack::start().await;
    let user = User::of(&stack);
    let link = format!("{}/console/#token={}", stack.api.url(), stack.api.token());
    assert_eq!(user.runs("towline console").await, format!("{link}\n"));
    let opened_at = format!("{link}&instance={}\n", stack.id);
    assert_eq!(user.runs("towline console $BOX").await, opened_at);
    user.is_told("towline console nobody", "nobody").await;
}
