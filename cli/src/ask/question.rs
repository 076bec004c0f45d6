//! Putting an agent's question to the user.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};

use anyhow::Context;
use serde_json::Value;
use tokio::task::spawn_blocking;
use towline_shared::text::trim_pasted;

use super::tool;
use crate::output::{self, clean, text};

/// The user's answer, or null if input has ended. `is_shown` says that the tool call which it is
/// about stands whole just above.
pub(super) async fn ask_user(
    event: &Value,
    is_shown: bool,
    prompt_took_stdin: bool,
) -> anyhow::Result<Value> {
    let options = event["options"].as_array().map_or(&[][..], Vec::as_slice);
    output::notice(&text(&event["question"]));
    // In full, since this is what the user would be allowing.
    let call = tool::in_full(event).into_iter().filter(|_| !is_shown);
    for line in call.chain(tool::other_details(event)) {
        output::note(&tool::printable(&line));
    }
    for (number, option) in (1..).zip(options) {
        output::notice(&format!("  {number}. {}", clean(&text(option))));
    }
    let is_interactive = io::stderr().is_terminal();
    if is_interactive {
        let _ = write!(io::stderr(), "Your answer: ");
    }
    let read = move || {
        let mut line = String::new();
        match (prompt_took_stdin && is_interactive).then(|| File::open("/dev/tty")) {
            Some(Ok(terminal)) => BufReader::new(terminal).read_line(&mut line),
            _ => io::stdin().read_line(&mut line),
        }
        .map(|_| line)
    };
    let line = spawn_blocking(read)
        .await?
        .context("cannot read the answer")?;
    if line.is_empty() {
        output::note("Input has ended, so the question goes unanswered.");
        return Ok(Value::Null);
    }
    let typed = trim_pasted(&line);
    // An option that is itself a number outranks the numbering.
    let named = options
        .iter()
        .find(|option| text(option).to_lowercase() == typed.to_lowercase());
    let numbered = || options.get(typed.parse::<usize>().ok()?.checked_sub(1)?);
    Ok(named
        .or_else(numbered)
        .cloned()
        .unwrap_or_else(|| typed.into()))
}
