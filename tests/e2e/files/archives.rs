//! Directories as tar archives, both ways.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use reqwest::Method;
use tar::EntryType::{self, Directory, Fifo, Link, Regular, Symlink};
use towline_tests::{Call, Folder, KB, MB, Program, Stack, noise};
use walkdir::WalkDir;

use super::manage::sha256;

fn get(stack: &Stack, name: &str) -> Call {
    stack
        .call(Method::GET, "/files/archive")
        .query("path", &stack.path(name))
}

fn put(stack: &Stack, name: &str, archive: impl Into<Bytes>) -> Call {
    stack
        .call(Method::PUT, "/files/archive")
        .query("path", &stack.path(name))
        .body(archive)
}

/// Each entry is a kind, a name that is taken as it is, and a file's content or a link's target.
fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for &(kind, name, text) in entries {
        let mut header = tar::Header::new_gnu();
        let (content, link) = if kind == Regular {
            (text, "")
        } else {
            ("", text)
        };
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(link).unwrap();
        header.set_entry_type(kind);
        header.set_mode(0o751);
        header.set_mtime(1);
        header.set_size(content.len() as u64);
        header.set_cksum();
        tar.append(&header, content.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap()
}

/// A line for each thing below `root`, with all that an archive keeps of it but a link's time.
fn describe(root: &str) -> Vec<String> {
    let entries = WalkDir::new(root)
        .sort_by_file_name()
        .into_iter()
        .map(Result::unwrap);
    let lines = entries.map(|entry| {
        let (path, metadata) = (entry.path(), entry.metadata().unwrap());
        let name = path.strip_prefix(root).unwrap();
        match fs::read_link(path) {
            Ok(target) => format!("{name:?} -> {target:?}"),
            Err(_) => format!(
                "{name:?} {:o} {} {}",
                metadata.mode(),
                metadata.mtime(),
                sha256(fs::read(path).unwrap_or_default())
            ),
        }
    });
    lines.collect()
}

fn varied_tree(folder: &Folder) -> String {
    let long = format!("{}/{}", "ü".repeat(120), "長".repeat(80));
    folder.write(&format!("tree/{long}"), "long");
    folder.write("tree/مرحبا 🙂.txt", noise(300 * KB));
    folder.write("tree/empty", "");
    folder.directory("tree/hollow");
    folder.chmod("tree/hollow", 0o700);
    folder.link("tree/long-link", &long);
    folder.link("tree/dangling", "/no/such/file");
    let script = folder.write("tree/run", "#!/bin/sh");
    folder.chmod("tree/run", 0o750);
    File::open(&script)
        .unwrap()
        .set_modified(UNIX_EPOCH + Duration::from_secs(1 << 30))
        .unwrap();
    fs::hard_link(script, folder.path("tree/run-too")).unwrap();
    folder.path("tree")
}

async fn tar(args: &[&str]) {
    Program::system("tar").args(args).output().await;
}

#[tokio::test]
#[ignore = "needs GNU tar"]
async fn a_tree_goes_both_ways_with_gnu_tar() {
    let (stack, local) = (Stack::start().await, Folder::empty());
    let (tree, file) = (varied_tree(&local), local.path("t"));
    for (format, create) in [("gnu", "-cf"), ("posix", "-czf")] {
        tar(&["--format", format, create, &file, "-C", &tree, "."]).await;
        // Zeros after the end, as bsdtar writes them to a pipe.
        put(&stack, format, [local.read("t"), vec![0; 700]].concat())
            .await
            .ok();
        assert_eq!(describe(&stack.path(format)), describe(&tree));
    }
    for (gzip, extract) in [("false", "-xpf"), ("true", "-xpzf")] {
        local.write("t", get(&stack, "gnu").query("gzip", gzip).await.body);
        tar(&[extract, &file, "-C", &local.directory(gzip)]).await;
        assert_eq!(describe(&local.path(gzip)), describe(&tree));
    }
}

#[tokio::test]
#[ignore = "needs Python"]
async fn a_tree_goes_both_ways_with_tarfile() {
    let (stack, local) = (Stack::start().await, Folder::empty());
    let tree = varied_tree(stack.disk());
    let packed = local.write("in", get(&stack, "tree").await.body);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/clients/repack.py");
    Program::system("python3")
        .args(&[script, &packed, &local.path("tree"), &local.path("out")])
        .output()
        .await;
    put(&stack, "back", local.read("out")).await.ok();
    assert_eq!(describe(&stack.path("back")), describe(&tree));
}

#[tokio::test]
#[ignore = "needs GNU tar"]
async fn a_sparse_file_keeps_its_holes_or_is_refused() {
    let (stack, local) = (Stack::start().await, Folder::empty());
    let disk = File::options()
        .write(true)
        .open(local.sparse("disk", 4 * MB))
        .unwrap();
    disk.write_all_at(b"middle", 2 * MB as u64).unwrap();
    for format in ["gnu", "posix"] {
        tar(&[
            "--format",
            format,
            "-Scf",
            &local.path(format),
            "-C",
            local.root(),
            "disk",
        ])
        .await;
    }
    put(&stack, "d", local.read("gnu")).await.ok();
    assert!(stack.disk().read("d/disk") == local.read("disk"));
    assert!(fs::metadata(stack.path("d/disk")).unwrap().blocks() < 1024);
    assert!(
        put(&stack, "d", local.read("posix"))
            .await
            .error(400, "unsafe_entry")
            .contains("sparse")
    );
    assert_eq!(stack.disk().files(), ["d/disk"]);
}

#[tokio::test]
async fn an_archive_merges_and_leaves_the_targets_own_mode() {
    let stack = Stack::start().await;
    varied_tree(stack.disk());
    stack.disk().fifo("tree/pipe");
    stack.disk().write("d/kept", "kept");
    stack.disk().write("d/run", "old");
    stack.disk().chmod("d", 0o711);
    let unpacked = put(
        &stack,
        "d",
        get(&stack, "tree").query("gzip", "true").await.body,
    )
    .await
    .ok();
    assert_eq!(unpacked["files"], 5);
    assert_eq!(
        ["d/kept", "d/run"].map(|name| stack.disk().text(name)),
        ["kept", "#!/bin/sh"]
    );
    assert_eq!(stack.disk().mode("d"), "0711");
    assert!(!stack.disk().has("d/pipe"));
    get(&stack, "missing").await.error(404, "path_not_found");
    get(&stack, "d/kept").await.error(500, "not_directory");
}

#[tokio::test]
async fn a_cut_or_oversized_archive_leaves_whole_files_only() {
    let stack = Stack::with(&[], &["--max-archive-size=64KB"]).await;
    stack.disk().write("d/b", "old");
    let with_b = |size| archive(&[(Regular, "a", "whole"), (Regular, "b", &"x".repeat(size))]);
    for end in [1024, 1100, 1536, 2000] {
        put(&stack, "d", with_b(KB)[..end].to_vec())
            .await
            .error(400, "invalid_archive");
    }
    put(&stack, "d", with_b(64 * KB))
        .await
        .error(413, "too_large");
    for nonsense in [String::new(), "no archive".repeat(100)] {
        put(&stack, "new", nonsense)
            .await
            .error(400, "invalid_archive");
    }
    assert!(!stack.disk().has("new"));
    assert_eq!(stack.disk().files(), ["d/a", "d/b"]);
    assert_eq!(
        ["d/a", "d/b"].map(|name| stack.disk().text(name)),
        ["whole", "old"]
    );
}

#[tokio::test]
async fn an_entry_that_would_leave_the_target_is_refused_by_name() {
    let stack = Stack::start().await;
    let outside = stack.disk().write("outside/a", "old");
    stack.disk().link("d/there-before", "../outside");
    for entry in [
        (Regular, "../outside/a", "new"),
        (Regular, &*outside, "new"),
        (Regular, "link/a", "new"),
        (Regular, "there-before/a", "new"),
        (Directory, "link", ""),
        (Link, "hard", "../outside/a"),
        (Link, "hard", "link/a"),
        (Symlink, ".", "../outside"),
        (Fifo, "pipe", ""),
    ] {
        let refusal = put(
            &stack,
            "d",
            archive(&[(Symlink, "link", "../outside"), entry]),
        )
        .await;
        assert!(
            refusal
                .error(400, "unsafe_entry")
                .contains(&format!("{:?}", entry.1)),
            "{entry:?}"
        );
    }
    assert_eq!(
        stack.disk().files(),
        ["d/link", "d/there-before", "outside/a"]
    );
    assert_eq!(stack.disk().text("outside/a"), "old");
}

#[tokio::test]
async fn no_archive_of_names_and_links_writes_outside_its_target() {
    let stack = Stack::start().await;
    // Deep enough that even a faulty unpacker stays in the workspace.
    let base = "1/2/3/4/5/6/7/8/9/10/11/12";
    let victim = stack.disk().write(&format!("{base}/a/b"), "old");
    stack.disk().write(&format!("{base}/b"), "old");
    let target = format!("{base}/target");
    stack.disk().directory(&target);
    let outside = || {
        let mut lines = describe(&stack.path("1"));
        lines.retain(|line| !line.contains("/target"));
        (lines, fs::metadata(&victim).unwrap().nlink())
    };
    let names = [
        "a", "b", "a", "b", "a/a", "a/b", "b/a", "b/b", "./a/", "a/b/a", "a/../b", "../b",
    ];
    let targets = [
        ".",
        "..",
        "a",
        "b",
        "a/b",
        "a/..",
        "b/..",
        "../a",
        "../b",
        "../target",
        &victim,
    ];
    let (before, mut random, mut accepted) = (outside(), StdRng::seed_from_u64(7), 0);
    for _ in 0..200 {
        let entries: [_; 4] = std::array::from_fn(|_| {
            let kind = *[Regular, Directory, Symlink, Symlink, Link]
                .choose(&mut random)
                .unwrap();
            (
                kind,
                *names.choose(&mut random).unwrap(),
                *targets.choose(&mut random).unwrap(),
            )
        });
        // With an entry that is refused last, so that no case waits for a sync of the disk.
        let reply = put(
            &stack,
            &target,
            archive(&[&entries[..], &[(Fifo, "end", "")]].concat()),
        )
        .await;
        if String::from_utf8_lossy(&reply.body).contains("not a file") {
            accepted += 1;
        }
        assert_eq!(outside(), before, "{entries:?}");
        for entry in fs::read_dir(stack.path(&target)).unwrap() {
            let path = entry.unwrap().path();
            fs::remove_file(&path)
                .or_else(|_| fs::remove_dir_all(&path))
                .unwrap();
        }
    }
    assert!(accepted > 0);
}

#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn a_read_only_directory_takes_a_second_copy() {
    let stack = Stack::unprivileged().await;
    stack.disk().write("source/cache/module", "one");
    stack.disk().write("source/list", "one");
    for name in ["source/cache", "source"] {
        stack.disk().chmod(name, 0o555);
    }
    let packed = get(&stack, "source").await.body;
    for _ in 0..2 {
        put(&stack, "copy", packed.clone()).await.ok();
        assert_eq!(
            ["copy", "copy/cache"].map(|name| stack.disk().mode(name)),
            ["0555"; 2]
        );
    }
    for name in ["source", "source/cache", "copy", "copy/cache"] {
        stack.disk().chmod(name, 0o755);
    }
}

#[tokio::test]
async fn a_directory_that_is_repeated_is_held_once() {
    let stack = Stack::start().await;
    let deep = vec!["d".repeat(250); 14].join("/");
    let repeated = archive(&vec![(Directory, "a", ""); 20_000]);
    stack.executor.process.cap_memory(40 * MB);
    put(&stack, &deep, repeated).await.ok();
}

#[tokio::test]
async fn long_paths_of_many_directories_are_not_held_in_memory() {
    let stack = Stack::start().await;
    let deep = vec!["d".repeat(250); 14].join("/");
    let names = Vec::from_iter((0..12_000).map(|number| number.to_string()));
    let entries = Vec::from_iter(names.iter().map(|name| (Directory, &name[..], "")));
    stack.executor.process.cap_memory(30 * MB);
    put(&stack, &deep, archive(&entries)).await.ok();
    let made = fs::read_dir(stack.path(&deep)).unwrap();
    let made = made.map(|entry| entry.unwrap().metadata().unwrap());
    let kept = made.filter(|it| (it.mode() & 0o777, it.mtime()) == (0o751, 1));
    assert_eq!(kept.count(), names.len());
}

#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn a_directory_is_shut_after_its_children_and_its_last_entry_wins() {
    let stack = Stack::unprivileged().await;
    let mut tar = tar::Builder::new(Vec::new());
    let modes = [("a", 0o600), ("a/b", 0o640), ("a/b/c", 0o750), ("d", 0o700)];
    for (name, mode) in [("d", 0o600)].into_iter().chain(modes) {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(Directory);
        header.set_mode(mode);
        header.set_size(0);
        tar.append_data(&mut header, name, &[][..]).unwrap();
    }
    put(&stack, "copy", tar.into_inner().unwrap()).await.ok();
    for (name, mode) in modes {
        let name = format!("copy/{name}");
        assert_eq!(stack.disk().mode(&name), format!("{mode:04o}"));
        stack.disk().chmod(&name, 0o700);
    }
}
