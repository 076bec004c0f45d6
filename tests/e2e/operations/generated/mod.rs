//! Requests that schemathesis generates from `/openapi.json`.

use std::time::Duration;

use towline_tests::Program;

#[tokio::test]
#[ignore = "needs schemathesis, bubblewrap and user namespaces"]
async fn generated_requests_cause_no_panic_and_no_failure_outside_the_contract() {
    let script = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/e2e/operations/generated/confine.py"
    );
    let mut run = Program::towline("towline-frontend")
        .under(&["python3", script])
        .args(&["--seed=1", "--phases=fuzzing", "--max-examples=10"])
        .spawn();
    // It has its own deadline, since on a busy machine it outlasts the harness's.
    while run.is_running() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let (code, log) = (run.exit_code().await, run.log());
    assert_eq!(code, Some(0), "{log}");
    assert!(log.contains(" passed"), "{log}");
}
