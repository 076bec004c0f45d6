//! Since when the engine has been seen to stay up. Its API does not tell, so a stream of its events is
//! held open, which ends when it does.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::Method;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::client::Client;

const RETRY: Duration = Duration::from_secs(1);

pub(super) struct Uptime {
    since: Arc<Mutex<Option<Timestamp>>>,
    _watch: AbortOnDropHandle<()>,
}

impl Uptime {
    pub(super) fn watch(client: Client) -> Self {
        let since = Arc::new(Mutex::new(None));
        let note = since.clone();
        let watch = tokio::spawn(async move {
            loop {
                // The fewest events that a filter can ask for.
                let events = client.call_without_timeout(Method::GET, "/events");
                let events = events.query("filters", r#"{"type": ["daemon"]}"#);
                if let Ok(mut events) = events.send().await {
                    *note.lock() = Some(Timestamp::now());
                    while let Ok(Some(_)) = events.chunk().await {}
                    *note.lock() = None;
                }
                sleep(RETRY).await;
            }
        });
        Self {
            since,
            _watch: AbortOnDropHandle::new(watch),
        }
    }

    pub(super) fn since(&self) -> Option<Timestamp> {
        *self.since.lock()
    }
}
