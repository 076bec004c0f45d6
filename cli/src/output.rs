//! All that the command prints. Text from elsewhere is made harmless to a terminal here.

use std::io::{self, IsTerminal, Write};
use std::marker::PhantomData;

use serde_json::Value;

use crate::client::{Field, Received, Refusal};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Text,
    Json,
}

/// A table's heading, and the field of `T` that stands under it.
pub(crate) struct Column<T> {
    heading: &'static str,
    field: &'static str,
    row: PhantomData<T>,
}

pub(crate) fn column<T, V>(heading: &'static str, field: Field<T, V>) -> Column<T> {
    Column {
        heading,
        field: field.name,
        row: PhantomData,
    }
}

impl Format {
    /// Prints `value`, or `text` for people.
    pub(crate) fn print(self, value: &Value, text: &str) -> io::Result<()> {
        match self {
            Self::Json => json(value),
            Self::Text => write(format!("{}\n", clean(text)).as_bytes()),
        }
    }

    pub(crate) fn table<T, const N: usize>(
        self,
        rows: &[Received<T>],
        columns: &[Column<T>; N],
        if_empty: &str,
    ) -> io::Result<()> {
        if self == Self::Json {
            return rows.iter().try_for_each(|row| json(row.json()));
        }
        let row = |row: &Received<T>| {
            columns
                .each_ref()
                .map(|it| cell(it.field, &row.json()[it.field]))
        };
        let headings = columns.each_ref().map(|it| it.heading);
        self::rows(headings, rows.iter().map(row).collect(), if_empty)
    }

    /// For cells that are not just fields.
    pub(crate) fn table_with<T, const N: usize>(
        self,
        rows: &[Received<T>],
        headings: [&str; N],
        cells: impl Fn(&Received<T>) -> anyhow::Result<[String; N]>,
        if_empty: &str,
    ) -> anyhow::Result<()> {
        if self == Self::Json {
            return Ok(rows.iter().try_for_each(|row| json(row.json()))?);
        }
        let cells = rows.iter().map(cells).collect::<Result<_, _>>()?;
        Ok(self::rows(headings, cells, if_empty)?)
    }
}

/// A table, or a remark if it would be empty.
pub(crate) fn rows<const N: usize>(
    headings: [&str; N],
    rows: Vec<[String; N]>,
    if_empty: &str,
) -> io::Result<()> {
    if rows.is_empty() {
        note(if_empty);
        return Ok(());
    }
    let mut cells = vec![headings.map(str::to_owned).to_vec()];
    cells.extend(
        rows.iter()
            .map(|row| row.iter().map(|it| clean(it)).collect()),
    );
    aligned(&cells)
}

/// Standard output, as it is.
pub(crate) fn write(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes)?;
    out.flush()
}

pub(crate) fn json(value: &Value) -> io::Result<()> {
    // serde_json escapes only the control characters of ASCII.
    let line = escape(&value.to_string(), |c| format!("\\u{:04x}", u32::from(c)));
    write(format!("{line}\n").as_bytes())
}

pub(crate) fn aligned(rows: &[Vec<String>]) -> io::Result<()> {
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.chars().count()));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    write(rows.iter().map(line).collect::<String>().as_bytes())
}

/// A field of an answer, as a table would show it.
pub(crate) fn show<T, V>(answer: &Received<T>, field: Field<T, V>) -> String {
    cell(field.name, &answer.json()[field.name])
}

/// The value of the field named `field`, for people.
pub(crate) fn cell(field: &str, value: &Value) -> String {
    let is_time = ["_at", "_seen", "_time", "_activity"]
        .iter()
        .any(|end| field.ends_with(end));
    clean(&match value {
        Value::Null => "-".to_owned(),
        Value::String(time) if is_time => time
            .get(..16)
            .map_or(time.clone(), |minute| minute.replace('T', " ") + "Z"),
        Value::Object(pairs) => pairs
            .iter()
            .map(|(key, value)| format!("{key}={}", text(value)))
            .collect::<Vec<_>>()
            .join(","),
        other => text(other),
    })
}

/// A string without its quotes, nothing for null, and anything else as JSON.
pub(crate) fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// A remark on standard error.
pub(crate) fn note(text: &str) {
    remark("2", text);
}

/// Something on standard error that the user has to read.
pub(crate) fn notice(text: &str) {
    remark("1", text);
}

pub(crate) fn failure(error: &anyhow::Error) {
    remark("31", &format!("towline: {error:#}"));
    if let Some(advice) = error.downcast_ref().and_then(Refusal::advice) {
        note(advice);
    }
}

/// Whether the reader of the output has left, as `head` does.
pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

fn has_colour() -> bool {
    io::stderr().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty())
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

fn remark(style: &str, text: &str) {
    let text = clean_lines(text);
    let line = if has_colour() {
        format!("\x1b[{style}m{text}\x1b[0m\n")
    } else {
        text + "\n"
    };
    let _ = io::stderr().write_all(line.as_bytes());
}

/// One line, with its control characters spelt out.
pub(crate) fn clean(text: &str) -> String {
    escape(text, |c| c.escape_default().to_string())
}

/// As [`clean`], but lines and tabs are kept.
pub(crate) fn clean_lines(text: &str) -> String {
    escape(text, |c| match c {
        '\n' | '\t' => c.to_string(),
        '\r' => String::new(),
        _ => c.escape_default().to_string(),
    })
}

fn escape(text: &str, spell: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        // These ranges reorder the text around them.
        if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe += &spell(c);
        } else {
            safe.push(c);
        }
    }
    safe
}
