//! Instances, keys, and files where they are.

use serde_json::{Value, json};
use towline_tests::{Certificate, Folder, Frontend, Stack};

use super::User;

#[tokio::test]
async fn instances_and_join_keys_are_made_listed_and_deleted() {
    let stack = Stack::start().await;
    let mut user = User::of(&stack);
    assert!(
        user.runs("towline create 'ящик &1' -l team=a --ttl 1h")
            .await
            .starts_with("towline1_")
    );
    let listed: Value =
        serde_json::from_str(&user.runs("towline list -l team=a --json").await).unwrap();
    assert_eq!(
        (&listed["name"], &listed["status"]),
        (&json!("ящик &1"), &json!("pending"))
    );
    user.runs(
        "towline renew 'ящик &1' --ttl 2h; towline rotate 'ящик &1'; towline delete 'ящик &1'",
    )
    .await;
    user.is_told("towline info 'ящик &1'", "towline list").await;
    user.runs("towline create twin; towline create twin --namespace b")
        .await;
    user.is_told("towline delete twin", "several instances")
        .await;

    let key: Value = serde_json::from_str(
        &user
            .runs("towline join-key create --max-instances 3 --ttl 1h --json")
            .await,
    )
    .unwrap();
    let id = key["key_id"].as_str().unwrap();
    assert!(user.runs("towline join-key list").await.contains(id));
    assert_eq!(
        user.runs(&format!(
            "towline join-key delete {id}; towline join-key list"
        ))
        .await,
        ""
    );

    let named = stack.api.create_with(json!({"name": "mine"})).await;
    user.set(
        "TOWLINE_TOKEN",
        stack.frontend.token(&["--instance", &named.id]).await,
    );
    assert!(user.runs("towline info mine").await.contains(&named.id));
}

#[tokio::test]
async fn a_public_key_is_registered_and_a_private_one_is_not_sent() {
    let stack = Stack::start().await;
    let user = User::of(&stack);
    user.home.write(
        "key.pub",
        format!(
            "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFhm{} me\r\n",
            "ZmZm".repeat(10)
        ),
    );
    let id = user.runs("towline ssh-key add key.pub").await;
    assert!(user.runs("towline ssh-key list").await.contains(id.trim()));
    assert_eq!(
        user.runs(&format!("towline ssh-key delete {id} towline ssh-key list"))
            .await,
        ""
    );
    user.is_told(
        "echo 'BEGIN OPENSSH PRIVATE KEY' > key; towline ssh-key add key",
        "not sent",
    )
    .await;
}

#[tokio::test]
async fn files_are_made_moved_watched_and_removed() {
    let stack = Stack::start().await;
    let user = User::of(&stack);
    let mut watch = user.starts("towline watch $BOX:");
    watch.logs("Watching").await;
    stack.disk().write("f", "x");
    watch.prints(&stack.path("f")).await;
    user.is_told("towline mkdir $BOX:a/b", "-p").await;
    user.runs(
        "towline mkdir -p $BOX:a/b; towline mv $BOX:f $BOX:a/b; towline chmod 751 $BOX:a/b/f",
    )
    .await;
    assert_eq!(user.runs("towline ls -R $BOX:a").await, "b/\nb/f\n");
    assert!(
        user.runs("towline ls -l $BOX:a/b/f")
            .await
            .starts_with("0751")
    );
    user.is_told("towline rm $BOX:a", "add -r").await;
    user.is_told("towline rm -rf $BOX:", "nothing was removed")
        .await;
    user.runs("towline rm -rf $BOX:a $BOX:absent").await;
    assert!(!stack.disk().has("a"));
}

#[tokio::test]
async fn a_sandboxs_names_carry_no_control_sequences() {
    let stack = Stack::start().await;
    let name = "a\x1b[2J\u{9b}\u{202e}\nb";
    stack.disk().write(&format!("d/{name}"), "");
    let user = User::of(&stack);
    assert_eq!(
        user.runs("towline ls $BOX:d").await,
        "a\\u{1b}[2J\\u{9b}\\u{202e}\\nb\n"
    );
    let line = user.runs("towline ls --json $BOX:d").await;
    assert!(line.is_ascii());
    assert_eq!(serde_json::from_str::<Value>(&line).unwrap()["name"], name);
}

#[tokio::test]
async fn every_subcommand_has_examples_and_a_completion() {
    let user = User::new();
    let (help, script) = (
        user.runs("towline --help").await,
        user.runs("towline completions bash").await,
    );
    let rows = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.starts_with("  help"));
    let names: Vec<_> = rows
        .filter_map(|row| row.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !name.is_empty())
        .collect();
    assert!(names.contains(&"cp"), "{help}");
    for name in names {
        assert!(
            user.runs(&format!("towline {name} --help"))
                .await
                .contains(&format!("\n  towline {name}")),
            "{name}"
        );
        assert!(script.contains(&format!("towline,{name})")), "{name}");
    }
}

#[tokio::test]
async fn a_private_certificate_works_once_it_is_named_as_the_error_says() {
    let files = Folder::empty();
    let [chain, key] = Certificate::generate().install(&files);
    let frontend = Frontend::start(&[&chain, &key]).await;
    let mut user = User::new();
    user.set("TOWLINE_URL", frontend.api().url());
    user.set("TOWLINE_TOKEN", frontend.api().token());
    user.set(
        "SSL_CERT_FILE",
        files.write("other.pem", Certificate::generate().chain),
    );
    user.is_told("towline list", "in SSL_CERT_FILE").await;
    user.set("SSL_CERT_FILE", files.path("cert.pem"));
    user.runs("towline create").await;
}

#[tokio::test]
async fn a_name_that_looks_like_an_id_is_found() {
    let stack = Stack::start().await;
    let user = User::of(&stack);
    for name in [
        "0123456789abcdef0123456789abcdef",
        "01234567-89ab-4def-8123-456789abcdef",
    ] {
        user.runs(&format!("towline create {name}; towline delete {name}"))
            .await;
        user.is_told(&format!("towline delete {name}"), "not found")
            .await;
    }
}
