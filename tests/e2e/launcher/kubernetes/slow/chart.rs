//! The Helm chart, installed on the node.

use reqwest::Method;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use towline_tests::{Api, Folder, Podman, Postgres, Program, until};

use super::super::node::{ADDRESS, BUSYBOX, Node, ROOT, SANDBOXES, running};
use crate::operations::containers::output;

const IMAGE: &str = "localhost/frontend:1";
const NEXT_IMAGE: &str = "localhost/frontend:2";

/// A node that has the frontend's image, and a namespace that admits only the most confined pods.
async fn node() -> Node {
    let node = Node::start().await;
    let containerfile = std::fs::read_to_string(format!("{ROOT}/examples/frontend.Containerfile"));
    let base = format!("--build-arg=BASE={}", Podman::DEBIAN);
    let options = [
        &base,
        "--build-arg=PACKAGES=",
        &format!("{ROOT}/target/debian"),
    ];
    node.add_image(IMAGE, &containerfile.unwrap(), &options)
        .await;
    node.kubectl(&["create", "namespace", "towline"]).await;
    node.kubectl(&[
        "label",
        "namespace",
        "towline",
        "pod-security.kubernetes.io/enforce=restricted",
    ])
    .await;
    node
}

fn helm(node: &Node, verb: &str, mut values: Value, folder: &Folder) -> Program {
    values["image"] = values["image"].as_str().unwrap_or(IMAGE).into();
    values["settings"]["launcher_cpu_request"] = 10.into();
    let file = folder.write("values.json", values.to_string());
    let chart = format!("{ROOT}/deploy/helm");
    node.program("helm").args(&[
        verb,
        "towline",
        &chart,
        "--namespace=towline",
        "--values",
        &file,
    ])
}

/// A caller at the Service's address.
async fn caller(node: &Node) -> Api {
    let token = [
        "--namespace=towline",
        "exec",
        "service/towline",
        "--",
        "towline-frontend",
        "token",
    ];
    let address = [
        "--namespace=towline",
        "get",
        "service/towline",
        "--output=jsonpath={.spec.clusterIP}",
    ];
    let address = format!("{}:8888", node.kubectl(&address).await);
    until("the Service has an endpoint", async || {
        TcpStream::connect(&address).await.is_ok()
    })
    .await;
    Api::at(&format!("http://{address}")).with_token(node.kubectl(&token).await.trim())
}

#[tokio::test]
#[ignore = "needs root, tests/images.sh, tests/packages.sh and tests/kubernetes.sh fetch"]
async fn after_helm_install_python_alone_takes_a_sandbox_through_its_life() {
    let (node, folder) = (node().await, Folder::empty());
    let notes = helm(&node, "install", json!({}), &folder).output().await;
    let commands: Vec<_> = notes
        .lines()
        .filter(|line| line.starts_with("  "))
        .collect();
    let script = format!(
        "{}\ncurl --silent --retry 20 --retry-connrefused --retry-delay 1 $TOWLINE_URL/readyz\npython3 -B -c \"$LIFE\" {BUSYBOX}",
        commands.join("\n")
    );
    // In a PID namespace, so that the port-forward ends with the script.
    let mut life = (node.program("bash").args(&["-ec", &script]))
        .under(&["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"])
        .env("PYTHONPATH", format!("{ROOT}/sdk/python/src"))
        .env("LIFE", include_str!("life.py"))
        .spawn();
    life.prints("ready").await;
    life.prints("deleted").await;
    node.is_left_with(&[]).await;

    let account = "--as=system:serviceaccount:towline:towline";
    for (namespace, action) in [
        ("towline", &["get", "secrets"][..]),
        ("towline", &["create", "pods"]),
        (SANDBOXES, &["create", "pods", "--subresource=exec"]),
        (SANDBOXES, &["delete", "networkpolicies"]),
    ] {
        let can =
            node.program("kubectl")
                .args(&["auth", "can-i", account, "--namespace", namespace]);
        let mut can = can.args(action).spawn();
        can.exit_code().await;
        assert_eq!(can.stdout(), "no\n", "{action:?}");
    }

    // An upgrade restarts the frontend, which keeps its registry and its sandboxes.
    let api = caller(&node).await;
    let instance = running(&api).await;
    output(&instance, "echo kept >/tmp/note").await;
    node.tag_image(IMAGE, NEXT_IMAGE).await;
    let values = json!({
        "image": NEXT_IMAGE,
        "sandboxes": {"templates": format!("\u{feff}[base]\r\nimage = \"{BUSYBOX}\"\r\nwarm = 1\r\n")},
        "ingress": {"host": "towline.test", "previews": {"domain": "previews.test", "tlsSecret": "previews"}},
    });
    helm(&node, "upgrade", values, &folder)
        .args(&["--wait"])
        .output()
        .await;
    caller(&node).await;
    assert_eq!(output(&instance, "cat /tmp/note").await, "kept");
    // Its next start takes the executor from the new image.
    for route in ["/stop", "/start"] {
        instance.call(Method::POST, route).await.ok();
    }
    let pod = node.object("pod", &instance).await;
    assert_eq!(pod["spec"]["initContainers"][0]["image"], NEXT_IMAGE);
    let from_template = api.create_with(json!({"template": "base"})).await;
    from_template.becomes("running").await;
    let preview = instance
        .call(Method::POST, "/previews")
        .json(json!({"port": 80}))
        .await
        .ok();
    let url = format!("https://80-{}.previews.test/", instance.id);
    assert!(preview.to_string().contains(&url), "{preview}");
    let hosts = [
        "--namespace=towline",
        "get",
        "ingress",
        "--output=jsonpath={..rules[*].host}",
    ];
    assert_eq!(node.kubectl(&hosts).await, "towline.test *.previews.test");

    // Nothing here enforces the policy, so check that its selectors find the right pods.
    let policy = node
        .kubectl(&["get", "networkpolicy/towline", "--output=jsonpath={.spec}"])
        .await;
    let policy: Value = serde_json::from_str(&policy).unwrap();
    let selected = async |peer: &Value| {
        let labels = peer["podSelector"]["matchLabels"]
            .as_object()
            .unwrap()
            .iter();
        let labels: Vec<_> = labels
            .map(|(key, value)| format!("{key}={}", value.as_str().unwrap()))
            .collect();
        node.kubectl(&[
            "get",
            "pods",
            "--all-namespaces",
            "--output=name",
            "--selector",
            &labels.join(","),
        ])
        .await
    };
    assert!(selected(&policy).await.contains(&instance.id));
    assert_eq!(
        selected(&policy["egress"][0]["to"][0]).await,
        "pod/towline-0\n"
    );

    no_network_needs_the_operators_word(&node, &api, &folder).await;
    pods_of_ones_own_join(&node, &api, &folder).await;

    node.program("helm")
        .args(&["uninstall", "towline", "--namespace=towline"])
        .output()
        .await;
    assert!(node.objects().await.concat().contains(&instance.id));
    node.kubectl(&["get", "networkpolicy/towline"]).await;
    node.kubectl(&["delete", "namespace", SANDBOXES, "--wait=false"])
        .await;
    node.is_left_with(&[]).await;
}

#[tokio::test]
#[ignore = "needs root, postgresql, tests/images.sh, tests/packages.sh and tests/kubernetes.sh fetch"]
async fn several_frontends_on_postgresql_share_their_sandboxes_and_can_all_be_replaced() {
    let (node, folder) = (node().await, Folder::empty());
    for (values, words) in [
        (json!({"replicas": 2}), "need PostgreSQL"),
        (json!({"replica": 2}), "replica"),
        (
            json!({"settings": {"Listen": "127.0.0.1:1"}}),
            "settings.listen",
        ),
        (
            json!({"sandboxes": {"namespace": "towline"}}),
            "must not be the release's",
        ),
        (
            json!({"sandboxes": {"pullSecrets": ["a"]}}),
            "launcher_images",
        ),
    ] {
        let refusal = helm(&node, "template", values, &folder).refusal().await;
        assert!(refusal.contains(words), "{refusal}");
    }

    let postgres = Postgres::start().await;
    let url = format!(
        "--from-literal=url=postgres://towline@{}/postgres",
        for_pods(&postgres).await
    );
    node.kubectl(&[
        "--namespace=towline",
        "create",
        "secret",
        "generic",
        "database",
        &url,
    ])
    .await;
    let values = json!({"replicas": 2, "database": {"secret": "database"}});
    helm(&node, "install", values, &folder)
        .args(&["--wait"])
        .output()
        .await;
    let api = caller(&node).await;
    let instance = running(&api).await;
    instance.put("/workspace/note", "kept").await.ok();

    let addresses = [
        "--namespace=towline",
        "get",
        "pods",
        "--output=jsonpath={..status.podIP}",
    ];
    let addresses = node.kubectl(&addresses).await;
    let at = |address| {
        Api::at(&format!("http://{address}:8888"))
            .with_token(api.token())
            .instance(&instance.id)
    };
    let (first, second) = addresses.split_once(' ').unwrap();
    for (one, other) in [(at(first), at(second)), (at(second), at(first))] {
        one.call(Method::POST, "/stop").await.ok();
        other.call(Method::POST, "/start").await.ok();
        for entrance in [one, other] {
            entrance
                .download("/workspace/note")
                .await
                .holds(200, "kept");
        }
    }

    node.kubectl(&[
        "--namespace=towline",
        "rollout",
        "restart",
        "deployment/towline",
    ])
    .await;
    node.kubectl(&[
        "--namespace=towline",
        "rollout",
        "status",
        "deployment/towline",
    ])
    .await;
    for route in ["/stop", "/start"] {
        instance.call(Method::POST, route).await.ok();
    }
    instance
        .download("/workspace/note")
        .await
        .holds(200, "kept");
    instance.delete().await.ok();
    node.is_left_with(&[]).await;
}

async fn no_network_needs_the_operators_word(node: &Node, api: &Api, folder: &Folder) {
    let mut fields = json!({"runtime_spec": {"rootfs": {"imageurl": BUSYBOX}, "network": "none"}});
    let refused = api.post("/api/agent").json(fields.clone()).await;
    assert!(refused.error(501, "not_supported").contains("enforced"));

    let key = [
        "create",
        "secret",
        "generic",
        "keys",
        "--from-literal=KEY=hush",
    ];
    node.kubectl(&[&["--namespace=towline"], &key[..]].concat())
        .await;
    let file = "[services.own]\nurl = 'http://127.0.0.1:9888'\n\
        headers = { x-key = { env = 'KEY' } }\nenv = { OWN = '{url}' }";
    let values = json!({
        "gateway": {"file": file, "secret": "keys"},
        "sandboxes": {"networkPolicy": {"enforced": true}},
    });
    let upgrade = helm(node, "upgrade", values, folder).args(&["--wait"]);
    upgrade.output().await;
    caller(node).await;
    fields["gateway"] = json!({"services": ["own"]});
    let isolated = api.launch(fields).await;
    let answer = output(&isolated, "wget -qO- -Y off $OWN/healthz").await;
    assert!(answer.contains("ok"), "{answer}");
    output(&isolated, "grep towline.towline.svc /etc/hosts").await;

    let wider = ["get", "networkpolicy/towline-network", "--output=json"];
    let wider: Value = serde_json::from_str(&node.kubectl(&wider).await).unwrap();
    let rule = &wider["spec"]["podSelector"]["matchExpressions"][0];
    assert_eq!(rule["operator"], "NotIn");
    let [key, value] = [&rule["key"], &rule["values"][0]].map(|it| it.as_str().unwrap());
    let selector = format!("--selector={key} notin ({value})");
    let others = node
        .kubectl(&["get", "pods", "--output=name", &selector])
        .await;
    assert!(
        !others.is_empty() && !others.contains(&isolated.id),
        "{others}"
    );
}

/// Applies the manifest in the docs.
async fn pods_of_ones_own_join(node: &Node, api: &Api, folder: &Folder) {
    let image = format!("FROM {}\nCOPY towline-executor /", Podman::BUSYBOX);
    node.add_image(
        "localhost/sandbox:1",
        &image,
        &[&format!("{ROOT}/target/static")],
    )
    .await;
    let key = api
        .post("/api/join-keys")
        .json(json!({"labels": {"own": "pod"}}))
        .await
        .ok();
    let join = format!("--from-literal=join={}", key["join"].as_str().unwrap());
    node.kubectl(&[
        "--namespace=default",
        "create",
        "secret",
        "generic",
        "towline-join",
        &join,
    ])
    .await;
    let docs = std::fs::read_to_string(format!("{ROOT}/docs/kubernetes.md")).unwrap();
    let (manifest, _) = docs
        .split_once("```yaml")
        .unwrap()
        .1
        .split_once("```")
        .unwrap();
    let file = folder.write(
        "own.yaml",
        manifest.replace("registry.example.com", "localhost"),
    );
    node.kubectl(&["--namespace=default", "apply", "--filename", &file])
        .await;
    until("both pods have joined", async || {
        let listed = api
            .get("/api/agent?label=own=pod&status=running")
            .await
            .ok();
        listed["instances"].as_array().unwrap().len() == 2
    })
    .await;
}

/// An address at which pods reach a server that listens on loopback.
async fn for_pods(postgres: &Postgres) -> std::net::SocketAddr {
    let listener = TcpListener::bind((ADDRESS, 0)).await.unwrap();
    let (address, server) = (listener.local_addr().unwrap(), postgres.address());
    tokio::spawn(async move {
        while let Ok((mut pod, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut server = TcpStream::connect(server).await?;
                tokio::io::copy_bidirectional(&mut pod, &mut server).await
            });
        }
    });
    address
}
