//! One join string for many identical sandboxes.

use std::collections::BTreeSet;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{Api, Call, Executor, Frontend, Instance, Relay, until};

const KEYS: &str = "/api/join-keys";

struct Key {
    api: Api,
    id: String,
    join: String,
}

impl Key {
    async fn create(api: &Api, fields: Value) -> Self {
        let created = api.post(KEYS).json(fields).await.ok();
        let text = |name: &str| created[name].as_str().unwrap().to_owned();
        Self {
            api: api.clone(),
            id: text("key_id"),
            join: text("join"),
        }
    }

    fn spawn(&self) -> Executor {
        Executor::spawn(Executor::program(&self.join))
    }

    fn delete(&self, caller: &Api) -> Call {
        caller.call(Method::DELETE, &format!("{KEYS}/{}", self.id))
    }

    /// Waits until `count` of its instances are running, and returns them oldest first.
    async fn running(&self, count: usize) -> Vec<Instance> {
        let mut found = Vec::new();
        until("the key's instances are running", async || {
            let all = instances(&self.api).await;
            let all = all.iter().filter(|one| one["join_key"] == *self.id);
            found = all
                .filter(|one| one["status"] == "running")
                .map(|one| self.api.instance(one["instance_id"].as_str().unwrap()))
                .collect();
            found.len() == count
        })
        .await;
        found
    }
}

async fn instances(api: &Api) -> Vec<Value> {
    serde_json::from_value(api.get("/api/agent").await.ok()["instances"].take()).unwrap()
}

#[tokio::test]
async fn many_executors_from_one_key_become_as_many_instances() {
    let mut frontend = Frontend::start(&[]).await;
    let api = frontend.caller(&["--tenant=acme"]).await;
    let key = Key::create(&api, json!({"labels": {"pool": "ci"}})).await;
    let executors = [(); 16].map(|()| key.spawn());
    let mut reached = BTreeSet::new();
    for instance in key.running(16).await {
        let info = instance.info().await.ok();
        reached.insert(info["workspace"].as_str().unwrap().to_owned());
    }
    let workspaces = executors.iter().map(|one| one.workspace.root().to_owned());
    assert_eq!(reached, workspaces.collect());

    frontend.kill().await;
    frontend.start_again().await;
    key.running(16).await;
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let labels = json!({"pool": "ci", "hostname": host.trim_end()});
    let all = instances(&api).await;
    assert_eq!(all.len(), 16);
    assert!(all.iter().all(|one| one["labels"] == labels), "{all:?}");
    assert!(instances(&frontend.api()).await.is_empty());
}

#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn each_instance_is_found_by_its_own_host_name() {
    let frontend = Frontend::start(&[]).await;
    let key = Key::create(&frontend.api(), json!({})).await;
    for host in ["pod-1", "pod-2"] {
        let program = Executor::program(&key.join).after(&format!("hostname {host}"));
        let executor = Executor::spawn(program.under(&["unshare", "--map-root-user", "--uts"]));
        executor.process.logs("tunnel up").await;
        let list = key.api.get("/api/agent");
        let found = list.query("label", &format!("hostname={host}")).await.ok();
        let id = found["instances"][0]["instance_id"].as_str().unwrap();
        let info = key.api.instance(id).info().await.ok();
        assert_eq!(info["workspace"], executor.workspace.root());
    }
}

#[tokio::test]
async fn a_race_for_max_instances_has_that_many_winners_and_a_deleted_one_makes_room() {
    let relay = Relay::start().await;
    let frontend = Frontend::start(&["--advertise", relay.address()]).await;
    relay.forward_to(&frontend.tunnel);
    let key = Key::create(&frontend.api(), json!({"max_instances": 3})).await;
    let mut executors = [(); 12].map(|()| key.spawn());
    let count = |executors: &[Executor], text| {
        let logs = executors.iter().map(|one| one.process.log());
        logs.filter(|log| log.contains(text)).count()
    };
    until("the others are refused", async || {
        count(&executors, "has all of its 3 instances") == 9
    })
    .await;
    let winners = key.running(3).await;
    assert_eq!(instances(&key.api).await.len(), 3);

    // A full key still lets its own instances come back.
    let tunnels = || frontend.holder().log().matches("tunnel up").count();
    until("the winners are in", async || tunnels() == 3).await;
    relay.cut();
    until("the winners are back", async || tunnels() == 6).await;

    let workspace = winners[0].info().await.ok()["workspace"].take();
    winners[0].delete().await.ok();
    let mut all = executors.iter_mut();
    let deleted = all.find(|one| workspace == one.workspace.root()).unwrap();
    assert_eq!(deleted.process.exit_code().await, Some(0));
    key.running(3).await;
    assert_eq!(key.api.get(KEYS).await.ok()["keys"][0]["instances"], 3);
}

#[tokio::test]
async fn an_expired_or_deleted_key_admits_no_one_new_and_its_instances_stay() {
    let mut frontend = Frontend::start(&[]).await;
    let api = frontend.api();
    let expired = Key::create(&api, json!({"ttl": "1ms"})).await;
    let deleted = Key::create(&api, json!({"ttl": "1h"})).await;
    let _member = deleted.spawn();
    deleted.running(1).await;
    deleted.delete(&api).await.ok();
    deleted.delete(&api).await.error(404, "key_not_found");
    assert_eq!(api.get(KEYS).await.ok()["keys"], json!([]));

    for key in [&expired, &deleted] {
        let mut refused = key.spawn();
        refused.process.logs("deleted or expired").await;
        assert!(refused.process.is_running());
    }
    frontend.stop().await;
    frontend.start_again().await;
    deleted.running(1).await;
    assert_eq!(instances(&api).await.len(), 1);
}

#[tokio::test]
async fn a_keys_holder_can_take_over_no_other_instance() {
    let frontend = Frontend::start(&[]).await;
    let api = frontend.api();
    let key = Key::create(&api, json!({})).await;
    let executor = key.spawn();
    let (sibling, pending) = (key.running(1).await.remove(0), api.create().await);
    let json = URL_SAFE_NO_PAD.decode(key.join.strip_prefix("towline1_").unwrap());
    let fields: Value = serde_json::from_slice(&json.unwrap()).unwrap();
    let key_secret = fields["key"].as_str().unwrap();

    let unused = "67e55044-10b1-426f-9247-bb680e5fe0c8";
    for id in [&sibling.id, &pending.id, &key.id, unused] {
        for secret in [key_secret, "a-secret-of-my-own"] {
            let hello = (api.anonymous().get("/tunnel"))
                .header("authorization", &format!("Bearer {secret}"))
                .header("towline-join-key", &format!("{} {key_secret}", key.id))
                .header("towline-instance", id)
                .header("towline-version", "1")
                .header("towline-boot-id", "1");
            let refusal = hello.socket().await.err().unwrap();
            refusal.error(401, "invalid_join");
        }
    }
    let info = sibling.info().await.ok();
    assert_eq!(info["workspace"], executor.workspace.root());
    assert_eq!(pending.status().await, "pending");
    assert_eq!(instances(&api).await.len(), 2);
}

#[tokio::test]
async fn an_absent_instance_is_deleted_and_its_executor_joins_afresh() {
    let relay = Relay::start().await;
    let flags = ["--join-key-absence=1s", "--advertise", relay.address()];
    let frontend = Frontend::start(&flags).await;
    relay.forward_to(&frontend.tunnel);
    let key = Key::create(&frontend.api(), json!({"max_instances": 1})).await;
    let ordinary = key.api.create().await;
    let executor = key.spawn();
    let first = key.running(1).await.remove(0);
    relay.refuse();
    relay.cut();
    first.disappears().await;

    relay.forward_to(&frontend.tunnel);
    let second = key.running(1).await.remove(0);
    assert_ne!(second.id, first.id);
    let info = second.info().await.ok();
    assert_eq!(info["workspace"], executor.workspace.root());
    ordinary.get().await.ok();
}

#[tokio::test]
async fn absence_counts_neither_while_the_frontend_is_down_nor_for_a_quiet_tunnel() {
    const ABSENCE: Duration = Duration::from_secs(3);
    let mut frontend = Frontend::start(&["--join-key-absence=3s"]).await;
    let key = Key::create(&frontend.api(), json!({})).await;
    let mut leaver = key.spawn();
    let left = key.running(1).await.remove(0);
    leaver.process.kill().await;
    frontend.stop().await;
    tokio::time::sleep(ABSENCE).await;

    let restart = std::time::Instant::now();
    frontend.start_again().await;
    let (_stayer, mut witness) = (key.spawn(), key.spawn());
    witness.process.logs("tunnel up").await;
    left.disappears().await;
    assert!(restart.elapsed() >= ABSENCE);

    // By the time the witness has lapsed, the other's last note is older still.
    let both = key.running(2).await;
    witness.process.kill().await;
    until("the witness lapses", async || {
        instances(&key.api).await.len() == 1
    })
    .await;
    let stayed = key.running(1).await.remove(0);
    assert!(both.iter().any(|one| one.id == stayed.id));
}

#[tokio::test]
async fn an_executor_that_has_no_key_to_join_afresh_with_exits_once_its_instance_lapses() {
    let frontend = Frontend::start(&["--join-key-absence=1s"]).await;
    let key = Key::create(&frontend.api(), json!({})).await;
    let _executor = key.spawn();
    let instance = key.running(1).await.remove(0);
    let rotated = instance.rotate().await.ok();
    instance.disappears().await;
    let mut heir = Executor::spawn(Executor::program(rotated["join"].as_str().unwrap()));
    assert_eq!(heir.process.exit_code().await, Some(0));
}

#[tokio::test]
async fn keys_belong_to_their_tenant_and_are_listed_without_their_secret() {
    let frontend = Frontend::start(&[]).await;
    let key = Key::create(&frontend.api(), json!({"max_instances": 2})).await;
    let callers = ["--tenant=other", "--scope=files:read", "--tenant=0"];
    let callers = join_all(callers.map(async |flag| frontend.caller(&[flag]).await)).await;
    let [other, reader, operator] = &callers[..] else {
        unreachable!()
    };
    assert_eq!(other.get(KEYS).await.ok()["keys"], json!([]));
    key.delete(other).await.error(404, "key_not_found");
    for call in [reader.get(KEYS), reader.post(KEYS), key.delete(reader)] {
        call.await.error(403, "insufficient_scope");
    }
    let listed = operator.get(KEYS).await.ok()["keys"].take();
    let expected = json!([{
        "key_id": key.id, "tenant": "default", "labels": {}, "max_instances": 2, "instances": 0,
        "created_at": listed[0]["created_at"], "expires_at": null, "gateway": null,
    }]);
    assert_eq!(listed, expected);
    key.delete(operator).await.ok();
}

#[tokio::test]
async fn a_bad_or_misspelt_limit_makes_no_key() {
    let frontend = Frontend::start(&[]).await;
    let api = frontend.api();
    for (field, value, reason) in [
        ("max_instances", json!(0), "invalid_json"),
        ("max_instances", json!(1.5), "invalid_json"),
        ("maxInstances", json!(1), "invalid_json"),
        ("ttl", json!("soon"), "invalid_json"),
        ("labels", json!({"a=b": "c"}), "invalid_field"),
    ] {
        let reply = api.post(KEYS).json(json!({field: value})).await;
        assert!(reply.error(400, reason).contains(field), "{reply:?}");
    }
    assert_eq!(api.get(KEYS).await.ok()["keys"], json!([]));
}
