//! Registered public keys.

use reqwest::Method;
use serde_json::json;
use towline_tests::{Api, Call, Frontend};

use super::start;

const KEYS: &str = "/api/ssh-keys";
const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFhmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZm";

fn add(api: &Api, key: &str) -> Call {
    api.post(KEYS).json(json!({"public_key": key}))
}

fn delete(api: &Api, id: &str) -> Call {
    api.call(Method::DELETE, &format!("{KEYS}/{id}"))
}

#[tokio::test]
async fn a_tenant_registers_lists_and_deletes_its_own_keys() {
    let frontend = Frontend::start(&[]).await;
    let (api, other) = (frontend.api(), frontend.caller(&["--tenant", "b"]).await);
    let first = add(&api, KEY).await.ok();
    let again = add(&api, &format!("\u{feff}{KEY} José's laptop\r\n"));
    assert_eq!(again.await.ok(), first);
    assert_ne!(add(&other, KEY).await.ok(), first);

    let (id, listed) = (first["key_id"].as_str().unwrap(), api.get(KEYS).await.ok());
    assert_eq!(listed["keys"].as_array().unwrap().len(), 1);
    assert_eq!(listed["keys"][0]["key_id"], id);
    assert_eq!(
        listed["keys"][0]["public_key"],
        format!("{KEY} José's laptop")
    );

    delete(&other, id).await.error(404, "key_not_found");
    delete(&api, id).await.ok();
    delete(&api, id).await.error(404, "key_not_found");
    assert_eq!(api.get(KEYS).await.ok()["keys"], json!([]));
    assert_eq!(other.get(KEYS).await.ok()["keys"][0]["public_key"], KEY);
}

#[tokio::test]
async fn keys_need_an_unconfined_token_with_every_scope() {
    let frontend = Frontend::start(&[]).await;
    let id = frontend.api().create().await.id;
    for flags in [["--instance", &id], ["--scope", "instances,exec,ports"]] {
        let api = frontend.caller(&flags).await;
        for call in [add(&api, KEY), api.get(KEYS), delete(&api, &id)] {
            call.await.error(403, "insufficient_scope");
        }
    }
}

#[tokio::test]
async fn what_is_not_one_public_key_is_refused_with_the_cause() {
    let frontend = Frontend::start(&[]).await;
    for (text, cause) in [
        ("", ".pub file"),
        (&KEY[..40], ".pub file"),
        (&format!("command=\"true\" {KEY}"), ".pub file"),
        (&format!("{KEY}\n{KEY}"), "one line"),
        ("-----BEGIN OPENSSH PRIVATE KEY-----\n", "private key"),
    ] {
        let reply = add(&frontend.api(), text).await;
        let message = reply.error(400, "invalid_public_key");
        assert!(message.contains(cause), "{message}");
    }
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn keys_of_each_type_log_in() {
    let (stack, mut workstation) = start().await;
    workstation.use_password("");
    for kind in ["ed25519", "ecdsa", "rsa -b 2048"] {
        workstation
            .run(&format!("rm key; ssh-keygen -q -N '' -f key -t {kind}"))
            .await;
        workstation
            .is_refused("ssh box true", "Permission denied")
            .await;
        workstation.register(&stack.api).await;
        workstation.run("ssh box true").await;
    }
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn deleting_a_key_ends_its_sessions_and_another_tenants_copy_is_no_way_in() {
    let (stack, mut workstation) = start().await;
    workstation.use_password("");
    let other = stack.frontend.caller(&["--tenant", "other"]).await;
    workstation.register(&other).await;
    let id = workstation.register(&stack.api).await;
    let mut ssh = workstation
        .script("exec ssh box 'echo ready; sleep 100'")
        .spawn();
    ssh.prints("ready").await;

    delete(&stack.api, &id).await.ok();
    assert_eq!(ssh.exit_code().await, Some(255));
    assert!(ssh.log().contains("the SSH key was deleted"));
    workstation
        .is_refused("ssh box true", "Permission denied")
        .await;
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn a_name_that_two_tenants_of_one_key_have_leads_to_neither() {
    let (stack, mut workstation) = start().await;
    workstation.use_password("");
    for tenant in ["a", "b"] {
        let api = stack.frontend.caller(&["--tenant", tenant]).await;
        api.create_with(json!({"name": "twin"})).await;
        workstation.register(&api).await;
    }
    workstation
        .is_refused("ssh twin@box true", "Permission denied")
        .await;
    stack.frontend.ssh_server().logs("ambiguous_name").await;
}

#[tokio::test]
#[ignore = "needs OpenSSH"]
async fn another_tenant_cannot_take_a_login_by_naming_an_instance_after_its_id() {
    let (stack, mut workstation) = start().await;
    workstation.use_password("");
    let stranger = stack.frontend.caller(&["--tenant=stranger"]).await;
    stranger.create_with(json!({"name": stack.id})).await;
    for api in [&stack.api, &stranger] {
        workstation.register(api).await;
    }
    assert_eq!(
        workstation.run("ssh box pwd").await,
        format!("{}\n", stack.disk().root())
    );
}
