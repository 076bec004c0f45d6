//! `switch_users` in a pod.

use reqwest::Method;
use serde_json::json;
use towline_tests::Podman;

use super::super::node::{Node, launch};
use crate::operations::containers::output;

#[tokio::test]
#[ignore = "needs root, tests/images.sh, tests/static-executor.sh and tests/kubernetes.sh fetch"]
async fn work_runs_as_the_named_user_who_cannot_read_the_join_string() {
    let node = Node::without_chart().await;
    let image = format!(
        "FROM {}\nRUN printf '%s\\n' root:x:0:0::/:/bin/sh app:x:1000:1000::/tmp:/bin/sh >/etc/passwd",
        Podman::BUSYBOX
    );
    node.add_image("localhost/app:1", &image, &[]).await;
    let frontend = node.frontend(&["--launcher-volume-size=1GB"]).await;
    let rootfs = json!({"imageurl": "localhost/app:1"});
    let nameless = json!({"runtime_spec": {"rootfs": rootfs}, "switch_users": true});
    let refused = frontend.api().post("/api/agent").json(nameless).await;
    assert!(refused.error(501, "not_supported").contains("rootfs.user"));

    let fields = json!({"runtime_spec": {"rootfs": {"user": "app"}}, "switch_users": true});
    let instance = launch(&frontend.api(), "localhost/app:1", fields).await;
    for _ in 0..2 {
        instance.becomes("running").await;
        let own =
            "touch own; id -G; stat -c %u .; cat /.towline/secrets/join 2>/dev/null || echo no";
        assert_eq!(output(&instance, own).await, "1000\n1000\nno");
        let read = json!({"command": "cat /.towline/secrets/join", "user": "root"});
        let as_root = instance.call(Method::POST, "/exec").json(read).await;
        assert_eq!(as_root.ok()["stdout"], instance.join);
        for step in ["/stop", "/start"] {
            instance.call(Method::POST, step).await.ok();
        }
    }
}
