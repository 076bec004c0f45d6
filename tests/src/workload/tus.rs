//! A writer that goes on from the upload's offset after each failure.

use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use reqwest::Method;

use super::client::{RETRY_PAUSE, field};
use super::files::RESUMED;
use super::versions::content;
use super::{Fact, Kind, Outcome, Worker};
use crate::{Call, KB, Reply};

const PIECE: usize = 100 * KB;
const MAX_FAILURES: usize = 12;

impl Worker {
    pub(super) async fn write_resumably(&mut self) {
        let (began, version) = (Instant::now(), self.number());
        let content = content(version);
        let metadata = format!("path {}", STANDARD.encode(self.path(RESUMED)));
        let create = self.tus(Method::POST, "/files/uploads");
        let create = create
            .header("upload-length", &content.len().to_string())
            .header("upload-metadata", &metadata);
        let Ok(created) = self.send(create, &[]).await else {
            return self.wrote(began, Kind::Tus, RESUMED, version, Outcome::Refused);
        };
        let route = format!("/files/uploads/{}", field(&created, "upload_id"));
        let outcome = self.fill(&route, content).await;
        self.wrote(began, Kind::Tus, RESUMED, version, outcome);
        let delete = self.tus(Method::DELETE, &route);
        let _ = self.send(delete, &[]).await;
        self.read(RESUMED).await;
    }

    async fn fill(&mut self, route: &str, content: Bytes) -> Outcome {
        let (mut offset, mut failures) = (0, 0);
        while offset < content.len() {
            let patch = self
                .tus(Method::PATCH, route)
                .header("content-type", "application/offset+octet-stream")
                .header("upload-offset", &offset.to_string())
                .body(content.slice(offset..content.len().min(offset + PIECE)));
            offset = match self.trickle(patch, &["offset_mismatch"]).await {
                Ok(reply) => offset_in(&reply),
                Err(_) if failures == MAX_FAILURES => return Outcome::Unknown,
                Err(_) => {
                    failures += 1;
                    tokio::time::sleep(RETRY_PAUSE).await;
                    self.ask_offset(route, offset).await.unwrap_or(offset)
                }
            };
        }
        Outcome::Done
    }

    /// By `GET`, since an error to `HEAD` has no body. Only a `PATCH` syncs, but no fault here
    /// loses the page cache.
    async fn ask_offset(&mut self, route: &str, acknowledged: usize) -> Option<usize> {
        let (began, ask) = (Instant::now(), self.tus(Method::GET, route));
        let found = match self
            .send(ask, &["upload_not_found", "offset_mismatch"])
            .await
        {
            Ok(reply) => Some(offset_in(&reply)),
            Err(failure) if failure.reason == "upload_not_found" => None,
            Err(_) => return None,
        };
        self.record(
            began,
            Fact::Offset {
                acknowledged,
                found,
            },
        );
        found
    }

    fn tus(&mut self, method: Method, route: &str) -> Call {
        let call = self.instance().call(method, route);
        call.header("tus-resumable", "1.0.0")
    }
}

fn offset_in(reply: &Reply) -> usize {
    reply.header("upload-offset").unwrap().parse().unwrap()
}
