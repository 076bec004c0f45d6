//! A short run of the power cuts, proof that they can fail, and the cuts that random ones rarely hit.

use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rand::prelude::*;
use reqwest::Method;
use tokio::sync::Notify;
use towline_tests::faults::power::{self, Fate, Machine, Scope};
use towline_tests::{Call, in_time};

#[tokio::test]
#[ignore = "needs seccomp's user notification, from Linux 5.19"]
async fn uploads_and_sessions_keep_their_promises() {
    assert!(power::suite(1, 12).await);
}

#[tokio::test]
#[ignore = "needs seccomp's user notification, from Linux 5.19"]
async fn an_executor_whose_syncs_do_nothing_is_caught() {
    let all = &[Scope::File, Scope::Directory, Scope::FileSystem];
    let found = power::run(1, 1, all).await.violations;
    for expected in [
        "an acknowledged upload was lost",
        "an acknowledged archive was lost",
        "an acknowledged offset was lost",
        "a finished turn was lost",
        "a finished turn's key was lost",
        "a session does not open",
    ] {
        let is_found = found.iter().any(|it| it.starts_with(expected));
        assert!(is_found, "{expected}: {found:?}");
    }
}

#[tokio::test]
#[ignore = "needs seccomp's user notification, from Linux 5.19"]
async fn neither_a_files_sync_nor_a_directorys_stands_for_the_other() {
    let machine = Machine::prepare().await;
    for (ignored, left) in [(Scope::Directory, "old"), (Scope::File, "")] {
        let path = machine.disk.write("a", "old");
        let fate = move |scope: Scope, _: &Path| match scope == ignored {
            true => Fate::Ignored,
            false => Fate::Done,
        };
        let power = machine.boot(fate).await;
        machine.instance.put(&path, "new").await.ok();
        power.cut(None);
        assert_eq!(machine.disk.text("a"), left);
    }
}

fn tus(machine: &Machine, method: Method, path: &str) -> Call {
    let call = machine.instance.api.call(method, path);
    call.header("tus-resumable", "1.0.0")
}

#[tokio::test]
#[ignore = "needs seccomp's user notification, from Linux 5.19"]
async fn the_first_resumable_upload_is_kept_and_is_committed_only_once() {
    let machine = Machine::prepare().await;
    let (path, boot) = (machine.disk.path("a"), || machine.boot(|_, _| Fate::Done));
    let power = boot().await;
    let route = format!("/api/agent/{}/files/uploads", machine.instance.id);
    let metadata = format!("path {}", STANDARD.encode(&path));
    let create = tus(&machine, Method::POST, &route).header("upload-length", "5");
    let created = create.header("upload-metadata", &metadata).await;
    let upload = created.header("location").unwrap();
    power.cut(None);

    let power = boot().await;
    let patch = tus(&machine, Method::PATCH, upload)
        .header("content-type", "application/offset+octet-stream")
        .header("upload-offset", "0");
    assert_eq!(patch.body("first").await.status, 204);
    machine.instance.put(&path, "second").await.ok();
    power.cut(None);

    let power = boot().await;
    assert_eq!(tus(&machine, Method::GET, upload).await.ok()["offset"], 5);
    machine.instance.download(&path).await.holds(200, "second");
    power.cut(None);
}

#[tokio::test]
#[ignore = "needs seccomp's user notification, from Linux 5.19"]
async fn an_upload_does_not_count_on_a_directory_that_another_has_yet_to_sync() {
    let machine = Machine::prepare().await;
    let has_stalled = Arc::new(Notify::new());
    let mut first = Some(has_stalled.clone());
    let fate = move |scope: Scope, _: &Path| match first.take_if(|_| scope == Scope::Directory) {
        Some(has_stalled) => {
            has_stalled.notify_one();
            Fate::Stalled
        }
        None => Fate::Done,
    };
    let power = machine.boot(fate).await;
    let put = |name: &str| machine.instance.put(&machine.disk.path(name), "new");
    tokio::spawn(put("d/a").unheeded());
    in_time("a sync stalls", has_stalled.notified()).await;
    put("d/b").await.ok();
    power.cut(None);
    assert_eq!(machine.disk.text("d/b"), "new");
}

#[tokio::test]
#[ignore = "needs seccomp's user notification, from Linux 5.19"]
async fn an_archive_that_is_cut_damages_no_file_that_was_there() {
    let machine = Machine::prepare().await;
    let names: Vec<_> = (0..100).map(|number| format!("{number}/a")).collect();
    let mut archive = tar::Builder::new(Vec::new());
    for name in &names {
        machine.disk.write(name, "old");
        let mut header = tar::Header::new_gnu();
        header.set_size(3);
        header.set_mode(0o644);
        archive.append_data(&mut header, name, &b"new"[..]).unwrap();
    }
    // The power goes at the first sync after every file has been replaced.
    let last = machine.disk.path("99/a");
    let fate = move |_: Scope, _: &Path| match std::fs::read(&last).unwrap() == b"new" {
        true => Fate::Cut,
        false => Fate::Done,
    };
    let power = machine.boot(fate).await;
    let put = machine.instance.call(Method::PUT, "/files/archive");
    let put = put.query("path", machine.disk.root());
    let reply = put.body(archive.into_inner().unwrap()).await;
    reply.error(502, "tunnel_lost");
    power.cut(Some(&mut StdRng::seed_from_u64(1)));
    for name in &names {
        let text = machine.disk.text(name);
        assert!(text == "old" || text == "new", "{name} holds {text:?}");
    }
}
