//! A disk that loses a write, which the kernel reports to one sync and never again.

use towline_tests::{MB, Process, Program, Stack, noise};

use crate::resumable::{create, offset, patch};

/// Makes that system call of the executor's fail, until the returned process ends.
async fn fail(stack: &Stack, call: &str) -> Process {
    let executor = stack.executor.process.id().to_string();
    let (trace, inject) = (
        format!("--trace={call}"),
        format!("--inject={call}:error=EIO"),
    );
    let strace = Program::system("strace").args(&["-f", "-p", &executor, &trace, &inject]);
    let strace = strace.spawn();
    strace.logs("attached").await;
    strace
}

#[tokio::test]
#[ignore = "needs strace, as root"]
async fn an_upload_fails_if_any_of_its_syncs_does() {
    // The first is made on the way, and the second at the end.
    for call in ["fdatasync", "fsync"] {
        let stack = Stack::with(&[], &[]).await;
        let path = stack.disk().write("a", "old");
        let _strace = fail(&stack, call).await;
        let reply = stack.put(&path, noise(20 * MB)).await;
        reply.error(500, "io_error");
        assert_eq!(stack.disk().text("a"), "old");
    }
}

#[tokio::test]
#[ignore = "needs strace, as root"]
async fn a_resumable_upload_asks_again_for_what_it_could_not_sync() {
    let stack = Stack::with(&[], &[]).await;
    let path = stack.disk().write("a", "old");
    let upload = create(&stack, 6, &[("path", &path)]).await;
    assert_eq!(patch(&stack, &upload, 0, "new").await.status, 204);

    let mut strace = fail(&stack, "fsync").await;
    patch(&stack, &upload, 3, "est")
        .await
        .error(500, "io_error");
    strace.kill().await;
    assert_eq!(offset(&stack, &upload).await, 3);
    assert_eq!(stack.disk().text("a"), "old");
    assert_eq!(patch(&stack, &upload, 3, "est").await.status, 204);
    assert_eq!(stack.disk().text("a"), "newest");
}
