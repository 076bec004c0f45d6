//! File routes, SFTP and attachments have their user's rights and no more.

use std::os::unix::fs::chown;

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;
use towline_tests::{Executor, MB, Workstation, noise};

use super::{ANN, BOB, Switching, TEAM, owner};
use crate::files::call;
use crate::files::resumable::{create, creation, offset, patch, tus};

/// By the OpenAPI document, so that a route that is added later cannot be forgotten.
#[tokio::test]
#[ignore = "needs root"]
async fn no_file_route_reaches_into_another_users_home() {
    let stack = Switching::start(&[]).await;
    let file = stack.machine.write("bob/d/secret", "old");
    let folder = stack.machine.path("bob/d");
    // Root's read puts it on the fast path for cached files.
    let as_root = stack.download(&file).query("user", "root");
    as_root.await.holds(200, "old");
    let tar = call(&stack, "GET archive", &folder).query("user", "root");
    let tar = tar.await.body;
    let manifest = call(&stack, "GET manifest", &folder).query("user", "root");
    let manifest = manifest.await.body;
    let document = stack.api.get("/openapi.json").await.json(200);
    let mut tried = 0;
    for (path, methods) in document["paths"].as_object().unwrap() {
        let name = path.strip_prefix("/api/agent/{id}/files/");
        let Some(name) = name.filter(|name| !name.starts_with("uploads")) else {
            continue;
        };
        let verbs = ["get", "put", "post"].into_iter();
        for verb in verbs.filter(|verb| methods.get(verb).is_some()) {
            let route = format!("{} {name}", verb.to_uppercase());
            let request = |user| {
                let on = |path| call(&stack, &route, path).query("user", user);
                match name {
                    "archive" if verb == "put" => on(&folder).body(tar.clone()),
                    "archive" | "list" | "watch" | "manifest" => on(&folder),
                    "manifest/compare" | "manifest/pack" => on(&folder).body(manifest.clone()),
                    "search" => on(&folder).query("pattern", "old"),
                    "edit" => on(&file).json(json!({"old": "old", "new": "new"})),
                    "upload" => on(&file).body("new"),
                    "move" => on(&file).query("to", &stack.path("taken")),
                    "chmod" => on(&file).query("mode", "777"),
                    _ => on(&file),
                }
            };
            for user in ["", "ann"] {
                let reply = request(user).await;
                if name == "manifest/compare" {
                    // What cannot be seen differs.
                    reply.holds(200, &manifest);
                    assert_ne!(request("bob").await.body, manifest);
                    continue;
                }
                assert_eq!(reply.status, 500, "{route} as {user:?}");
                reply.error(500, "permission_denied");
            }
            request("eve").await.error(400, "unknown_user");
            tried += 1;
        }
    }
    assert!(tried >= 12, "{tried}");
    let in_place = stack.put(&file, "new").query("in_place", "true");
    in_place.await.error(500, "permission_denied");
    let resumable = creation(&stack, 1, &[("path", &file)]);
    resumable.await.error(500, "permission_denied");
    assert_eq!(stack.machine.text("bob/d/secret"), "old");
}

#[tokio::test]
#[ignore = "needs root"]
async fn new_files_are_their_users_and_a_tilde_is_that_users_home() {
    let stack = Switching::start(&[]).await;
    let content = noise(MB);
    for (user, home, id) in [("", "ann", ANN), ("bob", "bob", BOB), ("root", "root", 0)] {
        let on = |route, path| call(&stack, route, path).query("user", user);
        for upload in stack.uploads("~/a/new", content.clone()) {
            upload.query("user", user).await.ok();
        }
        on("POST mkdir", "~/made").await.ok();
        let tar = on("GET archive", "~/a").await.body;
        on("PUT archive", "~/b").body(tar).await.ok();
        let created = creation(&stack, 1, &[("path", "~/c/resumed")]);
        let created = created.query("user", user).await;
        let upload = created.header("location").unwrap();
        patch(&stack, upload, 0, "x").await.holds(204, "");
        for name in ["a", "a/new", "made", "b", "b/new", "c", "c/resumed"] {
            let path = stack.machine.path(&format!("{home}/{name}"));
            assert_eq!(owner(&path), (id, id), "{path}");
        }
        on("GET download", "~/b/new").await.holds(200, &content);
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn requests_of_several_users_at_once_each_have_their_own_groups() {
    let stack = Switching::start(&[]).await;
    let shared = stack.machine.write("for-team", "team");
    chown(&shared, None, Some(TEAM)).unwrap();
    stack.machine.chmod("for-team", 0o640);
    let users = [("ann", 500), ("bob", 200), ("root", 200), ("bob:bob", 500)];
    let reads = users
        .into_iter()
        .cycle()
        .take(100)
        .map(async |(user, status)| {
            let reply = stack.download(&shared).query("user", user).await;
            assert_eq!(reply.status, status, "{user}");
        });
    join_all(reads).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_listing_and_a_watch_stay_out_of_folders_that_their_user_cannot_read() {
    let stack = Switching::start(&[]).await;
    let watch = call(&stack, "GET watch", stack.disk().root()).query("recursive", "true");
    let mut events = watch.events().await;
    stack.machine.write("bob/secret", "");
    std::fs::rename(stack.machine.path("bob"), stack.path("bob")).unwrap();
    assert_eq!(events.next().await.unwrap()["path"], stack.path("bob"));
    stack.disk().write("bob/later", "");
    let last = stack.disk().directory("last");
    assert_eq!(events.next().await.unwrap()["path"], last);

    let listing = stack.list(stack.disk().root()).query("recursive", "true");
    let listing = listing.await.ok();
    assert_eq!(listing["unreadable"], json!([stack.path("bob")]));
    assert_eq!(listing["items"].as_array().unwrap().len(), 2);
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_resumable_upload_keeps_its_user_through_a_restart() {
    let Switching { mut stack, machine } = Switching::start(&[]).await;
    let created = creation(&stack, 2, &[("path", "~/big")]);
    let created = created.query("user", "bob").await;
    let upload = created.header("location").unwrap();
    patch(&stack, upload, 0, "a").await.holds(204, "");
    let as_root = patch(&stack, upload, 1, "b").query("user", "root");
    as_root.await.error(400, "invalid_parameter");

    stack.executor.process.kill().await;
    stack.becomes("disconnected").await;
    let again = Executor::program(&stack.join).args(&["--workspace", stack.disk().root()]);
    stack.executor.process = machine.runs(again).spawn();
    stack.becomes("running").await;
    assert_eq!(offset(&stack, upload).await, 1);
    patch(&stack, upload, 1, "b").await.holds(204, "");
    assert_eq!(machine.text("bob/big"), "ab");
    assert_eq!(owner(&machine.path("bob/big")), (BOB, BOB));
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_resumable_upload_is_not_committed_through_a_link_to_roots_file() {
    let stack = Switching::start(&[]).await;
    let upload = create(&stack, 3, &[("path", &stack.path("a"))]).await;
    stack.disk().link("a", &stack.machine.write("roots", "old"));
    let last = patch(&stack, &upload, 0, "new").await;
    last.error(500, "permission_denied");
    assert_eq!(stack.machine.text("roots"), "old");
    tus(&stack, Method::DELETE, &upload).await.holds(204, "");
}

#[tokio::test]
#[ignore = "needs root"]
async fn attachments_are_the_default_users_and_follow_no_link_further_than_that_user_could() {
    let stack = Switching::start(&["--agent=cat"]).await;
    let input = || stack.input(json!({"prompt": "hi", "files": [{"name": "a", "data": "eA=="}]}));
    input().await.ok();
    for name in [".co", ".co/uploads", ".co/uploads/a"] {
        assert_eq!(owner(&stack.path(name)), (ANN, ANN), "{name}");
    }
    std::fs::remove_dir_all(stack.path(".co/uploads")).unwrap();
    let roots = stack.machine.directory("roots");
    stack.disk().link(".co/uploads", &roots);
    input().await.error(500, "permission_denied");
    assert_eq!(std::fs::read_dir(roots).unwrap().count(), 0);
}

#[tokio::test]
#[ignore = "needs root and OpenSSH"]
async fn sftp_and_a_forwarded_agents_socket_are_the_default_users() {
    let stack = Switching::start(&[]).await;
    let secret = stack.machine.write("bob/secret", "");
    let script = format!(
        "echo text > a; scp -q a box:a
        scp box:{secret} b 2> log && exit 1; grep -q -i 'permission denied\\|no such' log; [ ! -e b ]
        ssh-agent -D -a agent > /dev/null & await '[ -S agent ]'
        ssh -A -o IdentityAgent=$PWD/agent box 'stat -c %u $SSH_AUTH_SOCK $(dirname $SSH_AUTH_SOCK)'"
    );
    let printed = Workstation::of(&stack).await.run(&script).await;
    assert_eq!(printed, format!("{ANN}\n{ANN}\n"));
    assert_eq!(owner(&stack.path("a")), (ANN, ANN));
}
