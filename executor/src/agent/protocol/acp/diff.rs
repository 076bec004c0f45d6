//! A change to a file as a unified diff.

use std::io;
use std::time::Duration;

use similar::TextDiff;

use crate::agent::text::{Text, TextSpool};

/// After this a diff is still right, but not the shortest.
const DIFF_TIME: Duration = Duration::from_millis(20);

/// Comparing takes about a hundred bytes for each line. With more, all that lies between the first
/// change and the last is shown as replaced.
const MAX_COMPARED_LINES: usize = 100_000;

/// The lines that are shown around a change.
const CONTEXT: usize = 3;

/// Blocks. It holds both texts, which came in one line, and an agent's lines are read one at a time.
pub(super) fn write(
    path: &str,
    old: Option<Text>,
    new: &Text,
    out: &mut TextSpool,
) -> io::Result<()> {
    // The header is written here, so that an empty new file is named too.
    let old_path = if old.is_some() { path } else { "/dev/null" };
    out.write_plain(&format!("--- {old_path}\n+++ {path}\n"))?;
    let (old, new) = (old.unwrap_or_default().read_whole()?, new.read_whole()?);
    let breaks = |text: &str| memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()).count();
    if breaks(&old) + breaks(&new) > MAX_COMPARED_LINES {
        return write_as_one_change(&old, &new, out);
    }
    let diff = TextDiff::configure()
        .timeout(DIFF_TIME)
        .diff_lines(&old, &new);
    for hunk in diff.unified_diff().context_radius(CONTEXT).iter_hunks() {
        out.write_plain(&format!("{}\n", hunk.header()))?;
        for change in hunk.iter_changes() {
            write_line(&change.tag().to_string(), change.value(), out)?;
        }
    }
    Ok(())
}

fn write_as_one_change(old: &str, new: &str, out: &mut TextSpool) -> io::Result<()> {
    if old == new {
        return Ok(());
    }
    let same = |(a, b): (&str, &str)| (a == b).then_some(a.len());
    let start: usize = lines(old).zip(lines(new)).map_while(same).sum();
    let ends = lines(&old[start..]).rev().zip(lines(&new[start..]).rev());
    let end: usize = ends.map_while(same).sum();
    let (head, tail) = (&old[..start], &old[old.len() - end..]);
    let before: usize = lines(head).rev().take(CONTEXT).map(str::len).sum();
    let after: usize = lines(tail).take(CONTEXT).map(str::len).sum();
    let skipped = lines(&head[..start - before]).count();
    let range = |text: &str| match lines(&text[start - before..text.len() - end + after]).count() {
        0 => format!("{skipped},0"),
        count => format!("{},{count}", skipped + 1),
    };
    out.write_plain(&format!("@@ -{} +{} @@\n", range(old), range(new)))?;
    for (sign, text) in [
        (" ", &head[start - before..]),
        ("-", &old[start..old.len() - end]),
        ("+", &new[start..new.len() - end]),
        (" ", &tail[..after]),
    ] {
        lines(text).try_for_each(|line| write_line(sign, line, out))?;
    }
    Ok(())
}

fn write_line(sign: &str, line: &str, out: &mut TextSpool) -> io::Result<()> {
    out.write_plain(sign)?;
    out.write_plain(line)?;
    match line.ends_with(['\n', '\r']) {
        true => Ok(()),
        false => out.write_plain("\n\\ No newline at end of file\n"),
    }
}

fn lines(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split_inclusive('\n')
}
