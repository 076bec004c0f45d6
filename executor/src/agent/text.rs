//! The `text` protocol: the prompt on standard input, the answer on standard output.

use std::path::Path;

use http::StatusCode;
use tokio::io::AsyncWriteExt;
use towline_shared::ApiError;
use towline_shared::limits::MB;
use towline_shared::units::show_size;

use super::input::Input;
use crate::process::{self, Child, Output};

const MAX_RESULT: u64 = 16 * MB;
const STDERR_TAIL: usize = 4096;

pub(super) async fn run(
    command: &str,
    workspace: &Path,
    input: &Input,
) -> Result<String, ApiError> {
    let (mut child, mut stdin) = Child::spawn(process::shell(command, workspace))
        .map_err(|error| failed(format!("the agent did not start: {error}")))?;
    let feed = async move {
        // An agent may answer without reading all of its input.
        let _ = stdin.write_all(input.as_text().as_bytes()).await;
        drop(stdin);
        std::future::pending().await
    };
    let collect = async {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        loop {
            match child.next().await {
                Output::Stdout(bytes) => stdout.extend_from_slice(&bytes),
                Output::Stderr(bytes) => {
                    stderr.extend_from_slice(&bytes);
                    stderr.drain(..stderr.len().saturating_sub(STDERR_TAIL));
                }
                Output::Exit(0) => return Ok(String::from_utf8_lossy(&stdout).into_owned()),
                Output::Exit(code) => {
                    let stderr = String::from_utf8_lossy(&stderr);
                    return Err(failed(format!(
                        "the agent exited with {code}: {}",
                        stderr.trim()
                    )));
                }
            }
            if stdout.len() as u64 > MAX_RESULT {
                return Err(failed(format!(
                    "the agent printed over {}",
                    show_size(MAX_RESULT)
                )));
            }
        }
    };
    tokio::select! {
        result = collect => result,
        never = feed => never,
    }
}

fn failed(message: String) -> ApiError {
    ApiError::new(StatusCode::BAD_GATEWAY, "agent_failed", message)
}
