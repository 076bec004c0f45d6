//! Pods that are taken away, and a frontend that is killed.

use std::time::Duration;

use reqwest::Method;
use serde_json::json;
use towline_tests::{Folder, Instance, until};

use super::super::node::{BUSYBOX, Node, SANDBOXES, launch, name_of, reports, running};
use crate::operations::containers::output;

/// Waits until a pod that has not got `/tmp/old` serves it, with its files.
async fn comes_back(instance: &Instance) {
    until("another pod serves it", async || {
        instance.download("/tmp/old").await.status == 404
    })
    .await;
    instance.becomes("running").await;
    instance
        .download("/workspace/note")
        .await
        .holds(200, "kept");
}

#[tokio::test]
#[ignore = "needs root, tests/images.sh, tests/static-executor.sh and tests/kubernetes.sh fetch"]
async fn a_pod_that_is_evicted_deleted_or_lost_in_a_reboot_comes_back_with_its_files() {
    let node = Node::without_chart().await;
    let mut frontend = node.frontend(&["--launcher-volume-size=1GB"]).await;
    let instance = running(&frontend.api()).await;
    let name = name_of(&instance);
    instance.put("/workspace/note", "kept").await.ok();

    output(&instance, "touch /tmp/old").await;
    let folder = Folder::empty();
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
    let file = folder.write("eviction.json", eviction.to_string());
    let path = format!("/api/v1/namespaces/{SANDBOXES}/pods/{name}/eviction");
    node.kubectl(&["create", "--raw", &path, "--filename", &file])
        .await;
    comes_back(&instance).await;

    output(&instance, "touch /tmp/old").await;
    frontend.kill().await;
    node.kubectl(&["delete", "pod", &name]).await;
    frontend.start_again().await;
    comes_back(&instance).await;

    output(&instance, "touch /tmp/old").await;
    node.reboot();
    comes_back(&instance).await;

    // The loss of its files is told, and no request brings it back empty.
    instance.call(Method::POST, "/stop").await.ok();
    node.kubectl(&["delete", "pvc", &name]).await;
    reports(&instance, "failed", "was removed").await;
    instance
        .download("/workspace/note")
        .await
        .error(409, "instance_failed");
    node.is_left_with(&[]).await;
}

#[tokio::test]
#[ignore = "needs root, tests/images.sh, tests/static-executor.sh and tests/kubernetes.sh fetch"]
async fn a_frontend_that_is_killed_at_any_step_loses_and_leaks_nothing() {
    let node = Node::without_chart().await;
    let mut frontend = node.frontend(&["--launcher-volume-size=1GB"]).await;
    let api = frontend.api();
    for pause in [5, 30, 100, 1500].map(Duration::from_millis) {
        let mut crash = async || {
            tokio::time::sleep(pause).await;
            frontend.kill().await;
            frontend.start_again().await;
        };
        let instance = launch(&api, BUSYBOX, json!({})).await;
        crash().await;
        instance.becomes("running").await;
        instance.put("/workspace/note", "kept").await.ok();
        for (method, route) in [
            (Method::POST, "/stop"),
            (Method::POST, "/start"),
            (Method::DELETE, ""),
        ] {
            let _unanswered = instance.call(method.clone(), route).begin().await;
            crash().await;
            let status = instance.call(method, route).await.status;
            assert!(
                status == 200 || (route, status) == ("", 404),
                "{route}: {status}"
            );
            if route == "/start" {
                instance
                    .download("/workspace/note")
                    .await
                    .holds(200, "kept");
            }
        }
        node.is_left_with(&[]).await;
    }

    // What a crash could leave of an instance that is gone, and what is another registry's.
    let instance = running(&api).await;
    let labels = node.object("secret", &instance).await["metadata"]["labels"].take();
    instance.delete().await.ok();
    node.is_left_with(&[]).await;
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let mut foreign = labels.clone();
    foreign["towline.registry"] = "another".into();
    let object = |kind: &str, name: &str, labels| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": labels}});
    node.create(object("Secret", "foreign", &foreign)).await;
    node.create(object("Secret", &name_of(&instance), &labels))
        .await;
    node.is_left_with(&["secret/foreign"]).await;
    let mut orphan = object("PersistentVolumeClaim", &name_of(&instance), &labels);
    orphan["spec"] = claim;
    node.create(orphan.clone()).await;
    node.is_left_with(&["secret/foreign"]).await;

    // The label decides, and not the name.
    orphan["metadata"]["labels"] = foreign.clone();
    node.create(orphan).await;
    node.create(object("Secret", &name_of(&instance), &labels))
        .await;
    let kept = format!("persistentvolumeclaim/{}", name_of(&instance));
    node.is_left_with(&[&kept, "secret/foreign"]).await;
    let metadata = node.object("pvc", &instance).await["metadata"].take();
    assert_eq!(metadata.get("deletionTimestamp"), None);
}
