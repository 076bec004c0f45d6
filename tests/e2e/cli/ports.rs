//! `ports`, against a `towline dev` on a network where only the test's own servers listen.

use serde_json::{Value, json};

use super::User;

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
