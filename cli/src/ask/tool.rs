//! A tool call and its result, as lines for people.

use serde_json::Value;

use crate::output::{clean, text};

/// How much of one line, and how many lines of a diff or a result, a transcript shows.
const WIDTH: usize = 200;
const DIFF_LINES: usize = 40;
const RESULT_LINES: usize = 10;

/// What a call would do: its command and its diff, or else its arguments.
pub(super) fn in_full(call: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(command) = call["command"].as_str() {
        let marks = ["$"].into_iter().chain(std::iter::repeat(" "));
        lines.extend(
            marks
                .zip(command.split('\n'))
                .map(|(mark, line)| format!("{mark} {line}")),
        );
    }
    if let Some(diff) = call["diff"].as_str() {
        lines.extend(diff.split_terminator('\n').map(str::to_owned));
    }
    if lines.is_empty() && has_args(call) {
        lines.push(text(&call["args"]).to_string());
    }
    lines
}

/// What else decides whether to allow a call: the agent's words, and a command's other arguments.
pub(super) fn other_details(call: &Value) -> Vec<String> {
    let description = call["description"].as_str().unwrap_or_default();
    let mut lines: Vec<_> = description.lines().map(str::to_owned).collect();
    let args = call["args"]
        .as_object()
        .filter(|_| call["command"].is_string());
    let others = args
        .into_iter()
        .flatten()
        .filter(|(_, value)| **value != call["command"] && **value != call["description"]);
    lines.extend(others.map(|(name, value)| format!("{name}: {}", text(value))));
    lines
}

/// A call, cut to what suits a transcript.
pub(super) fn call(call: &Value) -> Vec<String> {
    let (name, details) = (text(&call["name"]), in_full(call));
    let lines: Vec<_> = match (call["command"].is_string(), call["diff"].is_string()) {
        (true, _) => details,
        (false, true) => [format!("> {name}")].into_iter().chain(details).collect(),
        (false, false) => vec![format!("> {name} {}", details.concat())],
    };
    shorten(lines.iter().map(String::as_str), DIFF_LINES)
}

pub(super) fn result(result: &Value) -> Vec<String> {
    let (status, output) = (text(&result["status"]), text(&result["result"]));
    let status = match result["exit_code"].as_i64() {
        None | Some(0) => status.to_string(),
        Some(code) => format!("{status}, exit code {code}"),
    };
    let whole = match output.trim_end() {
        "" => status,
        lines if lines.contains('\n') => format!("{status}:\n{lines}"),
        line => format!("{status}: {line}"),
    };
    let lines = shorten(whole.lines(), 1 + RESULT_LINES);
    lines.iter().map(|line| format!("  {line}")).collect()
}

/// One line, harmless to a terminal.
pub(super) fn summary(line: &str) -> String {
    match line.char_indices().nth(WIDTH) {
        Some((end, _)) => printable(&line[..end]) + "…",
        None => printable(line.trim_end_matches(' ')),
    }
}

/// Tabs stay, since they indent code.
pub(super) fn printable(line: &str) -> String {
    line.split('\t').map(clean).collect::<Vec<_>>().join("\t")
}

fn shorten<'a>(mut lines: impl Iterator<Item = &'a str>, most: usize) -> Vec<String> {
    let mut shown: Vec<_> = lines.by_ref().take(most).map(summary).collect();
    match lines.count() {
        0 => {}
        rest => shown.push(format!("… and {rest} more lines")),
    }
    shown
}

fn has_args(call: &Value) -> bool {
    match &call["args"] {
        Value::Object(args) => !args.is_empty(),
        args => !args.is_null(),
    }
}
