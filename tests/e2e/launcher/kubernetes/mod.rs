//! `--launcher kubernetes`, against a real node.

mod node;
mod slow;

use reqwest::Method;
use serde_json::json;
use towline_tests::{Folder, Frontend, Podman};

use self::node::{Node, launch, name_of};
use crate::operations::containers::output;

#[tokio::test]
#[ignore = "needs root, tests/images.sh, tests/static-executor.sh and tests/kubernetes.sh fetch"]
async fn a_pod_runs_as_asked_keeps_its_files_over_a_stop_and_leaves_nothing() {
    let node = Node::without_chart().await;
    let image = format!(
        "FROM {}\nRUN mkdir -p /srv/app/bin && cd /srv/app && echo seed >bin/run && chmod 755 bin/run \
         && ln bin/run twin && ln -s bin/run link && (umask 77; echo no >private) && ln -s /srv/app /app",
        Podman::BUSYBOX
    );
    node.add_image("localhost/app:1", &image, &[]).await;
    let frontend = node.frontend(&["--launcher-volume-size=1GB"]).await;
    let fields = json!({
        "name": "box-1",
        "labels": {"team": "search", "towline.instance": "x", "app.kubernetes.io/name": "towline-frontend", "é": "a b"},
        "runtime_spec": {"rootfs": {"user": "1000:1001"}, "cpu": 500, "memory": 128},
        "workspace": "/app",
        "env_vars": {"A": "hush", "B.b": "$(A) $$ é\n."},
        "agent": {"command": "echo -n '$(A)'"},
    });
    let instance = launch(&frontend.api(), "localhost/app:1", fields).await;
    instance.becomes("running").await;

    let files = "stat -c '%n %u:%g %a' . bin bin/run; ls; readlink link; stat -c %h twin";
    let seeded =
        ". 1000:1001 755\nbin 1000:1001 755\nbin/run 1000:1001 755\nbin\nlink\ntwin\nbin/run\n2";
    assert_eq!(output(&instance, files).await, seeded);
    let env = instance
        .call(Method::POST, "/exec")
        .json(json!({"command": ["env"]}));
    let env = env.await.ok()["stdout"].to_string();
    assert!(env.contains(r"B.b=$(A) $$ é\n."), "{env}");
    assert_eq!(
        instance.input(json!({"prompt": "hi"})).await.ok()["result"],
        "$(A)"
    );
    output(&instance, "test ! -e /var/run/secrets").await;

    let pod = node.object("pod", &instance).await;
    let text = pod.to_string();
    assert!(
        !text.contains(&instance.join) && !text.contains("hush"),
        "{text}"
    );
    let limits = &pod["spec"]["containers"][0]["resources"];
    assert_eq!(limits["limits"], json!({"cpu": "500m", "memory": "128Mi"}));
    assert_eq!(limits["requests"], json!({"cpu": "50m", "memory": "128Mi"}));
    let labels = &pod["metadata"]["labels"];
    let expected = json!({
        "app.kubernetes.io/name": "towline-sandbox",
        "label.towline/team": "search",
        "label.towline/towline.instance": "x",
        "towline.instance": instance.id,
        "towline.name": "box-1",
        "towline.registry": labels["towline.registry"],
    });
    assert_eq!(*labels, expected);

    output(&instance, "rm twin; touch key; chmod 600 key").await;
    let saver =
        "trap 'echo kept >>key; exit' TERM; touch /tmp/trapped; while sleep 0.1 || :; do :; done";
    let saver = instance
        .call(Method::POST, "/processes")
        .json(json!({"command": saver}));
    saver.await.ok();
    output(&instance, "until [ -e /tmp/trapped ]; do sleep 0.05; done").await;
    instance.call(Method::POST, "/stop").await.ok();
    let claim = format!("persistentvolumeclaim/{}", name_of(&instance));
    assert_eq!(node.objects().await, [claim]);
    instance.call(Method::POST, "/start").await.ok();
    let after = output(&instance, "cat key; stat -c '%u:%g %a' key; ls . /tmp").await;
    assert_eq!(after, "kept\n1000:1001 600\n.:\nbin\nkey\nlink\n\n/tmp:");

    instance.delete().await.ok();
    node.is_left_with(&[]).await;
}

#[tokio::test]
async fn settings_that_cannot_be_honoured_keep_the_frontend_from_starting() {
    let folder = Folder::empty();
    let missing = format!("--launcher-kubeconfig={}", folder.path("missing"));
    let image = "--launcher-executor-image=towline";
    for (flags, words) in [
        (&[][..], "needs --launcher-executor-image"),
        (&[image], "cannot use the kubeconfig"),
        (&[image, "--launcher-socket-dir=a"], "--launcher-socket-dir"),
        (&[image, "--launcher-network=host"], "--launcher-network"),
        (&[image, "--launcher-processes=100"], "--launcher-processes"),
        (
            &[image, "--launcher-max-processes=9000"],
            "--launcher-max-processes",
        ),
        (
            &[image, "--launcher-credentials=a", "--launcher-images=a"],
            "--launcher-pull-secrets",
        ),
        (
            &[image, "--launcher-pull-secrets=a"],
            "needs --launcher-images",
        ),
        (
            &[image, "--launcher-volume-class=a"],
            "needs --launcher-volume-size",
        ),
        (&[image, "--launcher-volume-size=10"], "at least 1MB"),
        (&[image, "--launcher-namespace=a/b"], "a Kubernetes name"),
    ] {
        let frontend = Frontend::program(&folder).args(&["--launcher=kubernetes", &missing]);
        let refusal = frontend.args(flags).refusal().await;
        assert!(refusal.contains(words), "{flags:?}: {refusal}");
    }
    let docker = format!("--launcher=unix://{}", folder.path("engine.sock"));
    let refusal = Frontend::program(&folder)
        .args(&[&docker, image])
        .refusal()
        .await;
    assert!(
        refusal.contains("--launcher-executor-image needs --launcher kubernetes"),
        "{refusal}"
    );
}
