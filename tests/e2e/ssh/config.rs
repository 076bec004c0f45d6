//! What `towline ssh-config` prints, as OpenSSH reads it.

use serde_json::{Value, json};
use towline_tests::{Build, Frontend, Stack};

use super::laptop::Laptop;

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn only_a_name_that_can_stand_for_nothing_else_is_an_alias() {
    let frontend = Frontend::start(&[]).await;
    let api = frontend.api();
    let laptop = Laptop::of(&api).await;
    let first = api.create_with(json!({"name": "box"})).await.id;
    let (mut expected, mut refused) = (vec![format!("Host box {first}")], 0);
    let safe = ["Web_2-a", "büro"];
    #[rustfmt::skip]
    let others = [
        "*", "b?x", "!box", "a b", "a,b", "-oProxyCommand=x", "%h", "$(x)", "a\"b", "#", "u@h", "a:b",
        "github.com", "10.0.0.1", "LocalHost", &first, "twin", "twin", "Case", "case",
    ];
    for (place, name) in safe.into_iter().chain(others).enumerate() {
        let fields = json!({"name": name, "namespace": place.to_string()});
        let id = api.create_with(fields).await.id;
        refused += usize::from(!safe.contains(&name));
        expected.push(match safe.contains(&name) {
            true => format!("Host {name} {id}"),
            false => format!("Host {id}"),
        });
    }
    let (config, said) = laptop.exits(0, "towline ssh-config | tee config").await;
    let hosts: Vec<_> = config
        .lines()
        .filter(|line| line.starts_with("Host"))
        .collect();
    assert_eq!(hosts, expected);
    assert_eq!(said.matches("gets no alias").count(), refused, "{said}");
    let proxied = "for host in box büro github.com other; do ssh -G $host | grep -c ^proxycommand || true; done";
    assert_eq!(laptop.run(proxied).await, "1\n1\n0\n0\n");

    // One instance, by its name, by its ID and as the only one that a token reaches.
    let twin = expected[expected.len() - 3].strip_prefix("Host ").unwrap();
    let confined = format!("--token $(towline token create --ttl 1h --instance {first})");
    for (words, alias, id) in [
        ("box", json!("box"), &*first),
        (&first, json!("box"), &first),
        (&confined, json!("box"), &first),
        (twin, Value::Null, twin),
    ] {
        let printed = laptop
            .run(&format!("towline ssh-config --json {words}"))
            .await;
        let host: Value = printed.parse().unwrap();
        assert_eq!((&host["alias"], &host["instance_id"]), (&alias, &json!(id)));
        assert!(config.contains(host["config"].as_str().unwrap()), "{host}");
    }
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn the_proxy_is_found_at_any_path_and_reaches_the_frontend_that_printed_it() {
    let (stack, other) = (Stack::start().await, Frontend::start(&[]).await);
    let laptop = Laptop::of(&other.api()).await;
    let script = r#"
        folder="$PWD/it's 100%h \"\$x\" #a=b"; mkdir "$folder"
        ln "$BINARY" "$folder" 2> /dev/null || cp "$BINARY" "$folder"
        XDG_CONFIG_HOME=$folder/xdg towline login $URL <<< $TOKEN
        XDG_CONFIG_HOME=$folder/xdg "$folder/towline" ssh-config > config
        XDG_CONFIG_HOME=$folder/xdg "$folder/towline" ssh $BOX echo direct
        TOWLINE_URL=$OTHER TOWLINE_TOKEN=other ssh $BOX echo by the login
        TOWLINE_TOKEN=other ssh $BOX true
        TOWLINE_URL= TOWLINE_TOKEN=other ssh $BOX true

        TOWLINE_URL=$URL TOWLINE_TOKEN=$TOKEN towline ssh-config 2> said > config
        grep -o 'hold no token' said
        TOWLINE_TOKEN=$TOKEN ssh $BOX echo by the variable
        ssh $BOX true 2>&1 | grep -o 'towline: no token' || true"#;
    let printed = laptop
        .script(script)
        .env("BINARY", Build::Today.binary("towline"))
        .env("URL", stack.api.url())
        .env("TOKEN", stack.api.token())
        .env("OTHER", other.api().url())
        .env("BOX", &stack.id);
    assert_eq!(
        printed.output().await,
        "direct\nby the login\nhold no token\nby the variable\ntowline: no token\n"
    );
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn a_block_keeps_to_its_own_towline_dev() {
    let laptop = Laptop::new().await;
    let dev = async |name: &str| {
        let mut dev = laptop
            .script(&format!(
                "mkdir {name}; exec towline dev --listen 127.0.0.1:0 --ssh-listen 127.0.0.1:0 \
                --state-dir {name}.state --workspace {name}"
            ))
            .spawn();
        dev.prints("Ctrl-C").await;
        dev
    };
    let _first = dev("first").await;
    assert_eq!(laptop.exits(0, "towline ssh-config > config").await.1, "");
    let _second = dev("second").await;
    let script = "ssh dev 'basename $PWD'; towline ssh dev 'basename $PWD'";
    assert_eq!(laptop.run(script).await, "first\nsecond\n");
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn an_ssh_that_is_old_gets_no_unknown_option_and_a_missing_one_is_named() {
    let stack = Stack::start().await;
    let laptop = Laptop::of(&stack.api).await;
    let script = format!(
        r#"sed -i '1a case "$*" in *KnownHostsCommand*) exit 255; esac' bin/ssh
        towline ssh-config > config; grep -c KnownHostsCommand config || true
        ssh {0} echo plain; towline ssh {0} echo direct"#,
        stack.id
    );
    let quiet = ("0\nplain\ndirect\n".into(), String::new());
    assert_eq!(laptop.exits(0, &script).await, quiet);
    let script = format!("PATH=$PWD bin/towline ssh {}", stack.id);
    laptop.is_told(&script, "Install OpenSSH's client").await;
}
