//! Passing a shell a script that is longer than Linux allows one argument to be.
//!
//! The script goes in pieces, which the shell joins and evaluates. That needs no file, and leaves
//! standard input, `$0` and the script's own arguments as they would have been.

use std::borrow::Cow;

/// Linux's `MAX_ARG_STRLEN` with 4 KB pages, less the NUL.
const MAX_ARGUMENT: usize = 128 * 1024 - 1;

const POSIX_SHELLS: [&str; 7] = ["sh", "bash", "dash", "ash", "ksh", "mksh", "zsh"];

/// The last component of a program's path.
pub(super) fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or_default()
}

/// `arguments` for `program`. They change only if they hand a long script to a shell's `-c`.
pub(super) fn fit<'a>(program: &'a str, arguments: &[&'a str]) -> Vec<Cow<'a, str>> {
    let mut fitted: Vec<_> = arguments.iter().copied().map(Cow::from).collect();
    let is_script = |pair: &[&str]| takes_script(pair[0]) && pair[1].len() > MAX_ARGUMENT;
    let option = arguments.windows(2).position(is_script);
    let Some(option) = option.filter(|_| POSIX_SHELLS.contains(&base_name(program))) else {
        return fitted;
    };
    let (script, name) = (option + 1, option + 2);
    let pieces = pieces(arguments[script]);
    let joined: String = (1..=pieces.len()).map(|n| format!("${{{n}}}")).collect();
    // On the script's first line, so that its errors keep their line numbers.
    fitted[script] = format!("eval \"shift {};{joined}\"", pieces.len()).into();
    if fitted.len() == name {
        fitted.push(program.into());
    }
    fitted.splice(name + 1..name + 1, pieces.into_iter().map(Cow::from));
    fitted
}

/// `-c`, alone or among other letters as in `-lc`.
fn takes_script(option: &str) -> bool {
    let letters = option.strip_prefix('-').unwrap_or_default();
    letters.contains('c') && letters.chars().all(|letter| letter.is_ascii_alphabetic())
}

fn pieces(mut script: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    while !script.is_empty() {
        let (piece, rest) = script.split_at(script.floor_char_boundary(MAX_ARGUMENT));
        pieces.push(piece);
        script = rest;
    }
    pieces
}
