//! `towline cp` of many small files, which travel together and end as if each had gone alone.

use std::os::unix::fs::symlink;

use serde_json::Value;
use towline_tests::Build::Released;
use towline_tests::{Frontend, KB, Stack, noise};

use super::User;

/// More than one batch holds, with an empty file, and some on either side of the largest size.
fn files() -> Vec<(String, Vec<u8>)> {
    let sizes = (0..40).chain([32 * KB, 32 * KB + 1, 200 * KB, 7]);
    let named = |(number, size)| (format!("f{number:02}"), noise(size).to_vec());
    sizes.enumerate().map(named).collect()
}

async fn go_both_ways(stack: &Stack, user: &User) {
    for (name, content) in files() {
        user.home.write(&format!("src/{name}"), content);
    }
    user.home.chmod("src/f01", 0o700);
    user.home.chmod("src/f02", 0o755);
    stack.disk().write("in/f02", "old");
    stack.disk().chmod("in/f02", 0o640);
    let names: Vec<_> = files().into_iter().map(|(name, _)| name).collect();
    let each: Vec<_> = names.iter().map(|name| format!("$BOX:in/{name}")).collect();
    for paths in ["src/* $BOX:in".to_owned(), each.join(" ") + " back/"] {
        let printed = user.runs(&format!("towline --json cp {paths}")).await;
        let reports = serde_json::Deserializer::from_str(&printed).into_iter::<Value>();
        let reports: Vec<_> = reports.map(Result::unwrap).collect();
        assert_eq!(reports.len(), names.len());
        for (report, (name, content)) in reports.iter().zip(files()) {
            assert!(report["target"].as_str().unwrap().ends_with(&name));
            assert_eq!(report["bytes"], content.len());
        }
    }
    let modes = "diff -r src back; stat -c %a back/f01 back/f02 back/f03";
    assert_eq!(user.runs(modes).await, "700\n640\n644\n");
}

#[tokio::test]
async fn many_files_keep_their_order_content_and_modes() {
    let stack = Stack::start().await;
    go_both_ways(&stack, &User::of(&stack)).await;
}

#[tokio::test]
#[ignore = "needs tests/released.sh"]
async fn many_files_do_the_same_with_the_released_daemons() {
    let frontend = Frontend::alone_of(Released, &[]).await;
    let stack = Stack::on(frontend, |program, _| program.of(Released)).await;
    go_both_ways(&stack, &User::of(&stack)).await;
}

#[tokio::test]
async fn a_small_quota_of_streams_fails_no_file() {
    let frontend = Frontend::start(&["--max-tenant-streams=3"]).await;
    let stack = Stack::on(frontend, |program, _| program).await;
    go_both_ways(&stack, &User::of(&stack)).await;
}

#[tokio::test]
async fn the_instance_and_the_directory_are_asked_about_once_and_no_file_is() {
    let stack = Stack::start().await;
    let (user, relay) = User::relayed(&stack).await;
    let count = |text| {
        String::from_utf8_lossy(&relay.carried())
            .matches(text)
            .count()
    };
    stack.disk().directory("in");
    user.runs("for n in $(seq 30); do echo $n > f$n; done; towline cp f* $BOX:in")
        .await;
    assert_eq!([count("/info HTTP"), count("/files/stat")], [1, 1]);
    user.runs("towline cp $(for f in f*; do echo $BOX:in/$f; done) out/")
        .await;
    assert_eq!([count("/info HTTP"), count("/files/download")], [2, 30]);
    assert_eq!(user.home.text("out/f30"), "30\n");
}

#[tokio::test]
async fn of_two_sources_for_one_file_the_later_wins() {
    let stack = Stack::start().await;
    let user = User::of(&stack);
    for name in ["one/same", "two/same", "link", "real"] {
        user.home.write(name, name);
    }
    symlink(stack.disk().write("real", "old"), stack.path("link")).unwrap();
    for (sources, name) in [
        ("one/same two/same", "same"),
        ("two/same one/same", "same"),
        ("link real", "real"),
        ("real link", "real"),
    ] {
        for target in ["$BOX:", "$BOX:."] {
            stack.disk().write("real", "old");
            user.runs(&format!("towline cp {sources} {target}")).await;
            assert_eq!(stack.disk().text(name), sources.split_once(' ').unwrap().1);
        }
    }
}

#[tokio::test]
async fn of_sources_written_in_place_to_hard_links_the_last_wins() {
    let stack = Stack::start().await;
    let user = User::of(&stack);
    let file = stack.disk().write("file", "old");
    for name in (10..30).map(|number| format!("f{number}")) {
        user.home.write(&name, &name);
        std::fs::hard_link(&file, stack.path(&name)).unwrap();
    }
    user.runs("towline cp --in-place f* $BOX:").await;
    assert_eq!(stack.disk().text("file"), "f29");
}

#[tokio::test]
async fn a_source_that_fails_is_named_and_the_others_are_copied() {
    let stack = Stack::start().await;
    let user = User::of(&stack);
    user.runs("for name in a b c; do echo $name > $name; done")
        .await;
    stack.disk().directory("b");
    for (command, failed) in [
        ("towline cp a b absent c $BOX:", ["b: ", "absent: "]),
        (
            "towline cp $BOX:a $BOX:b $BOX:absent $BOX:c out/",
            [":b: it is a directory", ":absent: "],
        ),
    ] {
        let said = user.program(command).refusal().await;
        let lines: Vec<_> = said
            .lines()
            .filter(|line| line.contains("cannot copy"))
            .collect();
        assert_eq!(lines.len(), 2, "{said}");
        assert!(
            lines[0].contains(failed[0]) && lines[1].contains(failed[1]),
            "{said}"
        );
    }
    assert_eq!(user.runs("cat out/*").await, "a\nc\n");
}
