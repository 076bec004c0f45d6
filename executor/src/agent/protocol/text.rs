//! The `text` protocol: the prompt on standard input, the answer on standard output.

use super::outgoing::send;
use super::{Job, Runner, cannot_hold, check_result_size, delta};
use crate::agent::session::Failure;
use crate::agent::text::{Text, TextSpool};
use crate::agent::turn::Turn;
use crate::utf8::Characters;

pub(super) async fn run(runner: &Runner, job: Job<'_>) -> Result<Text, Failure> {
    let (mut output, mut stdin) = runner.spawn().await?;
    let feed = async move {
        send(job.input.as_text().plain(), &mut stdin).await?;
        drop(stdin);
        std::future::pending().await
    };
    let collect = async {
        let (mut result, mut characters, mut size) = (TextSpool::new(), Characters::default(), 0);
        while let Some(chunk) = output.chunk().await? {
            size += chunk.len() as u64;
            check_result_size(size)?;
            tell(job.turn, &mut result, characters.add(&chunk)).await?;
        }
        tell(job.turn, &mut result, characters.finish()).await?;
        *job.warning = output.warning();
        Ok(result.finish())
    };
    tokio::select! {
        result = collect => result,
        failure = feed => failure,
    }
}

async fn tell(turn: &Turn, result: &mut TextSpool, printed: Vec<u8>) -> Result<(), Failure> {
    if printed.is_empty() {
        return Ok(());
    }
    let text = Text::from(&*String::from_utf8_lossy(&printed));
    result.push(&text).await.map_err(cannot_hold)?;
    turn.emit(delta("assistant", text)).await
}
