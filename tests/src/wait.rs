//! Waiting on conditions, with one deadline that turns a hang into a failure.

use std::time::Duration;

/// Far longer than anything takes on a busy machine, so that no test measures speed.
const DEADLINE: Duration = Duration::from_secs(60);

const POLL: Duration = Duration::from_millis(10);

/// Awaits `work`, and fails the test with `what` if it hangs.
pub async fn in_time<T>(what: &str, work: impl IntoFuture<Output = T>) -> T {
    let result = tokio::time::timeout(DEADLINE, work).await;
    result.unwrap_or_else(|_| panic!("waited {DEADLINE:?} in vain: {what}"))
}

/// Returns once `condition` holds.
pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !condition().await {
            tokio::time::sleep(POLL).await;
        }
    };
    in_time(what, poll).await;
}
