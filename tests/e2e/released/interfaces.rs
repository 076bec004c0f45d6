//! No subcommand, flag, variable or Python name of the release has gone.

use std::collections::BTreeSet;

use towline_tests::Build::{self, Released, Today};
use towline_tests::Program;

use super::python;

/// Each subcommand, flag and variable in the program's help, after the words that lead to it.
async fn offered(build: Build, name: &str) -> BTreeSet<String> {
    let (mut found, mut unread) = (BTreeSet::new(), vec![name.to_owned()]);
    while let Some(command) = unread.pop() {
        let words: Vec<_> = command.split(' ').skip(1).chain(["--help"]).collect();
        let help = Program::towline(name).of(build).args(&words).output().await;
        let mut heading = "";
        for line in help.lines().filter(|line| !line.is_empty()) {
            let text = line.trim_start();
            let mut words = text.split([' ', ',', '=', '[']).filter(|it| !it.is_empty());
            let in_command = |word| format!("{command} {word}");
            match line.len() - text.len() {
                0 => heading = line,
                2 if heading == "Commands:" => {
                    unread.extend(words.next().filter(|&it| it != "help").map(in_command));
                }
                2 | 6 if text.starts_with('-') => {
                    found.extend(words.take_while(|it| it.starts_with('-')).map(in_command));
                }
                _ => {}
            }
        }
        for rest in help.split("[env:").skip(1) {
            let variable = rest.split(['=', ']']).next().unwrap().trim();
            found.insert(format!("{command} {variable}"));
        }
        found.insert(command);
    }
    found
}

#[tokio::test]
#[ignore = "needs tests/released.sh"]
async fn every_released_subcommand_and_flag_is_still_offered() {
    for (name, sample) in [
        ("towline", "towline token create --ttl"),
        ("towline-executor", "towline-executor TOWLINE_AGENT"),
        ("towline-frontend", "towline-frontend --idp-scopes"),
    ] {
        let (released, today) = tokio::join!(offered(Released, name), offered(Today, name));
        assert!(released.contains(sample), "{released:#?}");
        let gone: Vec<_> = released.difference(&today).collect();
        assert!(gone.is_empty(), "gone since the release: {gone:#?}");
    }
}

#[tokio::test]
#[ignore = "needs tests/released.sh and Python with httpx"]
async fn every_released_python_name_and_argument_is_still_there() {
    let names = async |build| {
        let printed = python(build, "names.py").output().await;
        printed.lines().map(str::to_owned).collect::<BTreeSet<_>>()
    };
    let (released, today) = tokio::join!(names(Released), names(Today));
    assert!(
        released.contains("Files.upload(if_match=)"),
        "{released:#?}"
    );
    let gone: Vec<_> = released.difference(&today).collect();
    assert!(gone.is_empty(), "gone since the release: {gone:#?}");
}
