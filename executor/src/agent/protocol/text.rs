//! The `text` protocol: the prompt on standard input, the answer on standard output.

use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::{Job, Runner, check_result_size};
use crate::agent::session::Failure;
use crate::agent::turn::fields;
use crate::process::whole_characters;

pub(super) async fn run(runner: &Runner, job: Job<'_>) -> Result<String, Failure> {
    let (mut output, mut stdin) = runner.spawn().await?;
    let feed = async move {
        // An agent may answer without reading all of its input.
        let _ = stdin.write_all(job.input.as_text().as_bytes()).await;
        drop(stdin);
        std::future::pending().await
    };
    let collect = async {
        let (mut printed, mut told) = (Vec::new(), 0);
        let tell = |bytes: &[u8]| match bytes {
            [] => Ok(()),
            _ => job
                .turn
                .emit(fields(
                    "assistant",
                    json!({"content": String::from_utf8_lossy(bytes), "delta": true}),
                ))
                .map(drop),
        };
        while let Some(chunk) = output.chunk().await? {
            printed.extend_from_slice(&chunk);
            check_result_size(printed.len())?;
            let whole = told + whole_characters(&printed[told..]);
            tell(&printed[told..whole])?;
            told = whole;
        }
        tell(&printed[told..])?;
        *job.warning = output.warning();
        Ok(String::from_utf8_lossy(&printed).into_owned())
    };
    tokio::select! {
        result = collect => result,
        never = feed => never,
    }
}
