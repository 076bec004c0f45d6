//! The command on a real terminal.

use std::time::Duration;

use towline_tests::{MB, Process, Relay, Stack, until};

use super::User;

/// A shell in a tmux server of its own, which ends with the test.
struct Window {
    user: User,
    _server: Process,
}

impl Window {
    async fn open(user: User) -> Self {
        let window = Self {
            _server: user.starts("tmux -D -f /dev/null -S socket"),
            user,
        };
        until("tmux listens", async || window.user.home.has("socket")).await;
        window
            .tmux("new-session -d -x 100 -y 40 'PS1=here: sh'")
            .await;
        window.shows("here:").await;
        window
    }

    async fn tmux(&self, command: &str) -> String {
        self.user.runs(&format!("tmux -S socket {command}")).await
    }

    async fn enter(&self, line: &str) {
        self.user.home.write("line", line);
        self.tmux("send-keys -l \"$(cat line)\" \\; send-keys Enter")
            .await;
    }

    async fn shows(&self, text: &str) {
        until(&format!("the screen shows {text:?}"), async || {
            self.tmux("capture-pane -p").await.contains(text)
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs tmux"]
async fn a_copy_shows_its_rate_and_the_time_left() {
    let (stack, relay) = (Stack::start().await, Relay::start().await);
    relay.forward_to(stack.frontend.address());
    relay.throttle(Duration::from_millis(50));
    let mut user = User::of(&stack);
    user.set("TOWLINE_URL", format!("http://{}", relay.address()));
    stack.disk().sparse("big", 16 * MB);
    let window = Window::open(user).await;
    window.enter("towline cp $BOX:big .").await;
    window.shows("iB/s").await;
    window.shows(" left").await;
    relay.throttle(Duration::ZERO);
    window.shows("16.00 MiB in").await;
}

#[tokio::test]
#[ignore = "needs tmux"]
async fn a_shell_follows_the_window_and_restores_the_terminal_however_it_ends() {
    let stack = Stack::start().await;
    let window = Window::open(User::of(&stack)).await;
    for (round, code) in [3, 255, 143, 255].into_iter().enumerate() {
        window.enter(&format!("m=$(stty -g); sh -c 'echo $$ > pid; exec towline shell $BOX'; c=$?; [ $m = $(stty -g) ] && echo restored-{round}-$c")).await;
        until("the terminal is raw", async || {
            window
                .user
                .runs("stty -a < $(tmux -S socket display -p '#{pane_tty}')")
                .await
                .contains("-icanon")
        })
        .await;
        let width = 101 + round;
        window
            .tmux(&format!("resize-window -x {width} -y 40"))
            .await;
        window.enter(&format!("until [ \"$(stty size)\" = '40 {width}' ]; do sleep 0.05; done; echo wide-$(({width}))")).await;
        window.shows(&format!("wide-{width}")).await;
        match round {
            0 => window.enter("exit 3").await,
            1 => drop(window.tmux("send-keys -l '~.'").await),
            2 => drop(window.user.runs("kill $(cat pid)").await),
            _ => drop(stack.delete().await.ok()),
        }
        window.shows(&format!("restored-{round}-{code}")).await;
    }
}

#[tokio::test]
#[ignore = "needs tmux"]
async fn ctrl_c_reaches_a_command_and_cancels_a_turn() {
    let stack = Stack::with_agent("echo thinking; exec sleep 60").await;
    let window = Window::open(User::of(&stack)).await;
    window.enter(r#"towline exec $BOX 'trap "exit 9" INT; echo ready-$((1)); while :; do sleep 0.1; done'; echo code-$?"#).await;
    window.shows("ready-1").await;
    window.tmux("send-keys C-c").await;
    window.shows("code-9").await;

    window.enter("towline ask $BOX Go --session s").await;
    window.shows("thinking").await;
    window.tmux("send-keys C-c").await;
    window.shows("Cancelled").await;
    assert_eq!(
        stack.call(hyper::Method::GET, "/sessions/s").await.ok()["status"],
        "cancelled"
    );
}
