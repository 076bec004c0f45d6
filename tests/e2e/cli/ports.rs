//! `ports` and `preview`, against a `towline dev` on a network where only the test's servers listen.

use serde_json::{Value, json};
use towline_tests::{Build, Frontend, Stack};

use super::User;
use crate::ports::tcp::Server;

/// `inside` starts a server through the executor, and `beside` as any other program on the machine.
/// Both take the arguments of `listen.py`. Everything ends with the namespace's first process.
const SETUP: &str = r#"
    ip link set lo up
    await() { until test "$@"; do sleep 0.02; done; }
    inside() { towline exec dev -- sh -c 'python3 "$@"; exit' sh "$LISTEN" "$@" & await -e "$1.$2"; }
    beside() { python3 "$LISTEN" "$@" & await -e "$1.$2"; }
    towline dev --json > ready 2> dev.log &
    await -s ready
"#;

/// What `script` prints.
async fn alone(script: &str) -> String {
    let mut user = User::new();
    let listen = concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/clients/listen.py");
    user.set("LISTEN", listen);
    user.home.write("script", format!("{SETUP}{script}"));
    let unshare = "unshare --map-root-user --net --pid --fork --mount-proc --kill-child";
    user.runs(&format!("exec {unshare} sh -e script")).await
}

#[tokio::test]
#[ignore = "needs unshare, ip, Python and IPv6"]
async fn each_port_is_listed_once_in_order_and_those_of_dev_itself_are_not() {
    let script = "
        inside web 5173 ::1
        beside hidden 4000 127.0.0.2
        beside 'a) 1 (b' 3000 127.0.0.2 ::
        inside api 900 0.0.0.0 ::
        beside shadow 8888 127.0.0.2
        towline ports dev --json";
    let summary = |line: &str| {
        let it: Value = serde_json::from_str(line).unwrap();
        let name = &it["process"]["name"];
        json!([
            it["port"],
            it["address"],
            it["reachable"],
            name,
            it["from_executor"]
        ])
    };
    let listed: Vec<_> = alone(script).await.lines().map(summary).collect();
    let expected = [
        json!([900, "0.0.0.0", true, "api", true]),
        json!([3000, "::", true, "a) 1 (b", false]),
        json!([4000, "127.0.0.2", false, "hidden", false]),
        json!([5173, "::1", true, "web", true]),
    ];
    assert_eq!(listed, expected);
}

#[tokio::test]
#[ignore = "needs unshare, ip and Python"]
async fn the_table_keeps_a_name_as_text_and_an_empty_list_is_only_a_remark() {
    let script = r#"
        towline ports dev 2> remark; cat remark
        beside "$(printf 'é\033[2J')" 3000 127.0.0.1
        towline ports dev | tr -s ' ' | sed "s/ $! / ITS_PID /""#;
    assert_eq!(
        alone(script).await,
        "Nothing listens in dev.\n\
         PORT ADDRESS REACHABLE PID PROCESS\n\
         3000 127.0.0.1 yes ITS_PID é\\u{1b}[2J\n"
    );
}

#[tokio::test]
#[ignore = "needs unshare, ip, Python and curl"]
async fn a_preview_finds_its_port_only_when_there_is_one_to_choose() {
    let script = r#"
        refused() { towline preview dev 2>&1 > link || test $? = 1; test ! -s link; }
        opened() { curl -fsSL -b '' "$(towline preview dev 2> remark)"; echo; cut -d ' ' -f 7-9 remark; }
        refused
        inside hidden 4000 127.0.0.2; refused
        beside other 3000 127.0.0.1; opened
        beside another 3001 0.0.0.0; refused
        inside web 5173 127.0.0.1; opened
        inside api 8000 127.0.0.1; refused | grep -c ' on '"#;
    let expected = "\
towline: nothing listens in dev; start the app first, or give the port that it will use
towline: nothing listens in dev where a preview can reach it; bind the app to 127.0.0.1 or to all addresses:
  4000 (hidden) on 127.0.0.2
3000
port 3000 (other)
towline: several ports listen in dev; give one of them after the name:
  3000 (other) on 127.0.0.1
  3001 (another) on 0.0.0.0
5173
port 5173 (web)
4
";
    assert_eq!(alone(script).await, expected);
}

#[tokio::test]
#[ignore = "needs unshare, ip, Python and curl"]
async fn a_public_preview_lasts_for_its_ttl_or_until_it_is_deleted() {
    let script = r#"
        beside web 5173 127.0.0.1
        link=$(towline preview dev 5173 --public --ttl 2h)
        curl -fsS "$link"; echo
        seconds() { date +%s -d "$(towline preview dev --list --json | grep -o "$1[^Z]*Z" | cut -d '"' -f 3)"; }
        echo $((($(seconds expires_at) - $(seconds created_at) + 30) / 60))
        towline preview dev --delete "$(towline preview dev --list | grep -F "$link" | cut -d ' ' -f 1)"
        curl -s -o page -w '%{http_code}\n' "$link"
        towline preview dev --list 2>&1"#;
    assert_eq!(
        alone(script).await,
        "5173\n120\n401\nNo previews. `towline preview NAME` makes one.\n"
    );
}

#[tokio::test]
async fn listing_or_deleting_previews_refuses_the_options_of_a_new_one() {
    let delete = "--delete 00000000-0000-0000-0000-000000000000";
    for rest in [
        "80 --list",
        "--list --ttl 1h",
        &format!("--public {delete}"),
    ] {
        let script = format!("towline preview dev {rest}");
        User::new().is_told(&script, "cannot be used with").await;
    }
}

#[tokio::test]
#[ignore = "needs tests/released.sh"]
async fn a_preview_of_the_released_executor_needs_its_port() {
    let frontend = Frontend::start(&["--preview-url=http://localhost:0"]).await;
    let stack = Stack::on(frontend, |program, _| program.of(Build::Released)).await;
    let (user, port) = (User::of(&stack), Server::start().await.port);
    user.is_told("towline preview $BOX", "give it after the name")
        .await;
    let link = user.runs(&format!("towline preview $BOX {port}")).await;
    assert!(
        link.starts_with(&format!("http://{port}-{}.", stack.id)),
        "{link}"
    );
}
