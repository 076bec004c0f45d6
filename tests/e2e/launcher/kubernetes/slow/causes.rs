//! What a caller is told of a pod that does not run, and of what Kubernetes cannot do.

use reqwest::Method;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use towline_tests::{Folder, Podman};

use super::super::node::{BUSYBOX, Node, launch, name_of, reports, running};
use crate::operations::containers::output;

#[tokio::test]
#[ignore = "needs root, tests/images.sh, tests/static-executor.sh and tests/kubernetes.sh fetch"]
async fn a_pod_that_does_not_run_gives_its_cause() {
    let node = Node::without_chart().await;
    let flags = [
        "--launcher-max-memory=9000GB",
        "--launcher-pull-timeout=25s",
    ];
    let frontend = node.frontend(&flags).await;
    let api = frontend.api();
    let huge = launch(
        &api,
        BUSYBOX,
        json!({"runtime_spec": {"memory": 9_000_000}}),
    )
    .await;
    let unreachable = launch(&api, "127.0.0.1:1/image", json!({})).await;
    reports(&huge, "pending", "Insufficient memory").await;
    reports(&unreachable, "pending", "connection refused").await;

    let registry = server("404 Not Found").await;
    for (image, fields, words) in [
        (&*format!("{registry}/image"), json!({}), "not found"),
        ("localhost/UPPER", json!({}), "must be lowercase"),
        (
            BUSYBOX,
            json!({"workspace": "/bin/busybox"}),
            "/bin/busybox is not a directory",
        ),
        (
            BUSYBOX,
            json!({"env_vars": {"TOWLINE_MAX_TURNS": "many"}}),
            "--max-turns",
        ),
    ] {
        let instance = launch(&api, image, fields).await;
        reports(&instance, "failed", words).await;
    }
    reports(&huge, "failed", "Insufficient memory").await;
    reports(&unreachable, "failed", "cannot pull 127.0.0.1:1/image").await;
    node.is_left_with(&[]).await;

    node.kubectl(&["create", "quota", "none", "--hard=pods=0"])
        .await;
    node.eventually(&["wait", "quota/none", "--for=jsonpath={.status.used.pods}=0"])
        .await;
    reports(
        &launch(&api, BUSYBOX, json!({})).await,
        "failed",
        "exceeded quota",
    )
    .await;
    node.is_left_with(&[]).await;
}

/// The address of a server on loopback that answers every request with this status.
async fn server(status: &'static str) -> std::net::SocketAddr {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let _ = socket.read(&mut [0; 4096]).await;
            let answer =
                format!("HTTP/1.1 {status}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
            let _ = socket.write_all(answer.as_bytes()).await;
        }
    });
    address
}

#[tokio::test]
#[ignore = "needs root, tests/images.sh, tests/static-executor.sh and tests/kubernetes.sh fetch"]
async fn the_operators_runtime_class_and_secrets_reach_the_pod_and_their_faults_are_named() {
    let node = Node::without_chart().await;
    for (name, handler) in [("plain", "runc"), ("absent", "runsc")] {
        let class = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}, "handler": handler});
        node.create(class).await;
    }
    for (flags, status, words) in [
        (
            &["--launcher-runtime=unknown"][..],
            "failed",
            r#"RuntimeClass "unknown" not found"#,
        ),
        (
            &["--launcher-runtime=absent"],
            "pending",
            r#"no runtime for "runsc""#,
        ),
        (
            &["--launcher-executor=/absent"],
            "failed",
            "the copying of its executor did not start",
        ),
        (
            &[
                "--launcher-volume-size=1GB",
                "--launcher-volume-class=absent",
            ],
            "pending",
            r#""absent" not found"#,
        ),
    ] {
        let frontend = node.frontend(flags).await;
        let instance = launch(&frontend.api(), BUSYBOX, json!({})).await;
        reports(&instance, status, words).await;
        instance.delete().await.ok();
        node.is_left_with(&[]).await;
    }

    let images = format!("--launcher-images={BUSYBOX}");
    let flags = [
        "--launcher-runtime=plain",
        "--launcher-pull-secrets=a,b",
        &images,
        "--launcher-stop-timeout=7s",
    ];
    let frontend = node.frontend(&flags).await;
    let pod = node.object("pod", &running(&frontend.api()).await).await;
    assert_eq!(pod["spec"]["runtimeClassName"], "plain");
    assert_eq!(
        pod["spec"]["imagePullSecrets"],
        json!([{"name": "a"}, {"name": "b"}])
    );
    assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], 7);
}

#[tokio::test]
#[ignore = "needs root, tests/images.sh, tests/static-executor.sh and tests/kubernetes.sh fetch"]
async fn without_a_claim_a_sandbox_runs_as_its_images_user_and_the_rest_is_refused() {
    let node = Node::without_chart().await;
    let image = format!(
        "FROM {}\nRUN echo ann:x:7:8::/home/ann:/bin/sh >/etc/passwd\nUSER ann",
        Podman::BUSYBOX
    );
    node.add_image("localhost/ann:1", &image, &[]).await;
    let mut frontend = node.frontend(&[]).await;
    let api = frontend.api();
    for (mut fields, words) in [
        (json!({"runtime_spec": {"rootfs": {"user": "ann"}}}), "UID"),
        (
            json!({"runtime_spec": {"rootfs": {"user": "7:staff"}}}),
            "staff",
        ),
        (json!({"runtime_spec": {"processes": 100}}), "processes"),
        (json!({"env_vars": {"名": ""}}), "名"),
        (
            json!({"runtime_spec": {"network": "none"}}),
            "NetworkPolicy",
        ),
        (json!({"idle_stop": 60}), "--launcher-volume-size"),
    ] {
        fields["runtime_spec"]["rootfs"]["imageurl"] = BUSYBOX.into();
        let message = api
            .post("/api/agent")
            .json(fields)
            .await
            .error(501, "not_supported");
        assert!(message.contains(words), "{message}");
    }
    assert!(node.objects().await.is_empty());

    let instance = launch(&api, "localhost/ann:1", json!({})).await;
    instance.becomes("running").await;
    assert_eq!(
        output(&instance, "touch a; stat -c %u:%g . a").await,
        "7:8\n7:8"
    );
    for (route, words) in [
        ("/stop", "--launcher-volume-size"),
        ("/snapshots", "snapshot"),
    ] {
        let message = instance
            .call(Method::POST, route)
            .json(json!({}))
            .await
            .error(501, "not_supported");
        assert!(message.contains(words), "{message}");
    }
    // A later setting gives it no claim.
    frontend.stop().await;
    let registry = format!("--state-dir={}", frontend.state.root());
    let _later = node
        .frontend(&[
            &registry,
            &format!("--listen={}", frontend.address()),
            "--launcher-volume-size=1GB",
        ])
        .await;
    let message = instance
        .call(Method::POST, "/stop")
        .await
        .error(501, "not_supported");
    assert!(message.contains("without a volume claim"), "{message}");
    output(&instance, "test -e a").await;

    node.kubectl(&["delete", "pod", &name_of(&instance)]).await;
    instance.becomes("failed").await;
    instance.delete().await.ok();
    node.is_left_with(&[]).await;
}

#[tokio::test]
#[ignore = "needs root, tests/images.sh, tests/static-executor.sh and tests/kubernetes.sh fetch"]
async fn a_pod_reaches_a_service_through_the_gateway() {
    let (node, folder) = (Node::without_chart().await, Folder::empty());
    let address = server("202 Accepted").await;
    let services = format!("[services.a]\nurl = 'http://{address}'\nenv = {{ A = '{{url}}' }}");
    let frontend = node
        .frontend(&["--gateway", &folder.write("gateway.toml", services)])
        .await;
    let instance = launch(
        &frontend.api(),
        BUSYBOX,
        json!({"gateway": {"services": ["a"]}}),
    )
    .await;
    let answer = output(&instance, "wget -S -O- $A 2>&1").await;
    assert!(answer.contains("202 Accepted"), "{answer}");
}
