//! Everyday work, with some programs from the release and the others from today.

use reqwest::Method;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use towline_tests::Build::{self, Released, Today};
use towline_tests::{Api, Database, Folder, Frontend, MB, Program, Stack, Workstation, noise};

use super::{AGENT, python, shell, stack};
use crate::ports::tcp::Server;

#[tokio::test]
#[ignore = "needs tests/released.sh, OpenSSH and Python with httpx"]
async fn the_released_executor_works_with_todays_frontend_and_clients() {
    let stack = stack(Today, Released).await;
    by_http_and_ssh(&stack).await;
    by_clients(&stack, Today).await;
}

#[tokio::test]
#[ignore = "needs tests/released.sh, OpenSSH and Python with httpx"]
async fn todays_executor_works_with_the_released_frontend_and_todays_clients() {
    let stack = stack(Released, Today).await;
    by_http_and_ssh(&stack).await;
    by_clients(&stack, Today).await;
}

#[tokio::test]
#[ignore = "needs tests/released.sh and Python with httpx"]
async fn the_released_clients_work_with_todays_daemons() {
    by_clients(&stack(Today, Today).await, Released).await;
}

#[tokio::test]
#[ignore = "needs tests/released.sh and Python with httpx"]
async fn todays_clients_work_with_the_released_daemons() {
    by_clients(&stack(Released, Released).await, Today).await;
}

/// As during an upgrade of one node at a time.
#[tokio::test]
#[ignore = "needs tests/released.sh, OpenSSH and PostgreSQL"]
async fn requests_cross_both_ways_between_a_released_node_and_one_of_today() {
    let database = Database::empty().await;
    let old = Frontend::node_of(Released, &database, &[]).await;
    let new = Frontend::node(&database, &[]).await;
    let mut old = Stack::on(old, |program, _| program.of(Released).args(&[AGENT])).await;
    let mut new = Stack::on(new, |program, _| program.args(&[AGENT])).await;
    std::mem::swap(&mut old.frontend, &mut new.frontend);
    for stack in [&mut old, &mut new] {
        stack.instance.api = stack.frontend.api();
        by_http_and_ssh(stack).await;
    }
}

/// A port that answers each request with its first line.
async fn web_server() -> u16 {
    let server = Server::start().await;
    let port = server.port;
    tokio::spawn(async move {
        let mut lines = BufReader::new(server.accept().await).lines();
        let first = lines.next_line().await.unwrap().unwrap();
        while !lines.next_line().await.unwrap().unwrap().is_empty() {}
        let length = first.len();
        let answer = format!("HTTP/1.1 200 OK\r\ncontent-length: {length}\r\n\r\n{first}");
        lines.get_mut().write_all(answer.as_bytes()).await.unwrap();
    });
    port
}

async fn by_http_and_ssh(stack: &Stack) {
    let (path, content) = (stack.path("http/é.bin"), noise(MB));
    for upload in stack.uploads(&path, content.clone()) {
        assert_eq!(upload.await.ok()["size"], MB);
    }
    stack.download(&path).await.holds(200, &content);
    let tail = stack.download(&path).header("range", "bytes=-5");
    tail.await.holds(206, &content[MB - 5..]);
    let listing = stack.list(&stack.path("http")).await.ok();
    assert_eq!(listing["items"][0]["name"], "é.bin");

    let answer = stack.input(json!({"prompt": "plain"})).await.ok();
    assert_eq!(answer["result"], "PLAIN");
    let mut socket = stack.call(Method::GET, "/ws").socket().await.unwrap();
    socket
        .send(json!({"type": "INPUT", "prompt": "live"}))
        .await;
    assert_eq!(socket.skip_to("OUTPUT").await["result"], "LIVE");

    let command = json!({"command": "cat; exit 3", "stdin": "in"});
    let done = stack.call(Method::POST, "/exec").json(command).await.ok();
    assert_eq!(
        json!([done["stdout"], done["returncode"]]),
        json!(["in", 3])
    );

    let route = format!("/ports/{}/page?a=1", web_server().await);
    let page = stack.call(Method::GET, &route).await;
    page.holds(200, "GET /page?a=1 HTTP/1.1");

    let workstation = Workstation::of(stack).await;
    workstation.folder.write("sent", &content);
    let script = format!(
        r"master
        echo piped | ssh box cat
        ssh box 'exit 7' || echo $?
        ssh -tt box 'test -t 0 && printf terminal' < /dev/null; echo
        printf 'mkdir ssh\nput sent ssh/a\nrename ssh/a ssh/b\nln -s b ssh/link\nget ssh/link back\n' |
            sftp -b - box > /dev/null
        cmp sent back
        printf 'GET /forwarded\r\n\r\n' | ssh -W localhost:{} box | tail -n 1",
        web_server().await
    );
    assert_eq!(
        workstation.run(&script).await,
        "piped\n7\nterminal\nGET /forwarded"
    );
    assert!(stack.disk().read("ssh/b") == content);
}

async fn by_clients(stack: &Stack, build: Build) {
    let signed_in = |program: Program| {
        program
            .env("TOWLINE_URL", stack.api.url())
            .env("TOWLINE_TOKEN", stack.api.token())
            .env("BOX", &stack.id)
    };
    let home = Folder::empty();
    // Large enough to go as a resumable upload.
    home.write("big", noise(8 * MB));
    home.write("tree/深/note", "words");
    let script = r#"
        towline cp big $BOX:cli/; towline cp $BOX:cli/big back; cmp big back
        towline cp -r tree $BOX:cli; towline cp -r $BOX:cli/tree twin; diff -r tree twin
        towline mkdir $BOX:cli/made; towline mv $BOX:cli/big $BOX:cli/moved
        towline chmod 600 $BOX:cli/moved; towline rm -r $BOX:cli/tree; towline ls $BOX:cli | tr -d /
        towline ask $BOX asked -f tree/深/note | head -n 1
        echo piped | towline exec $BOX -- cat
        towline exec $BOX 'exit 7' || echo $?
        towline exec -t $BOX 'test -t 0 && printf terminal'; echo
        towline create other > /dev/null; towline list | grep -c other; towline delete other"#;
    let said = signed_in(shell(build, &home, script)).output().await;
    assert_eq!(said, "made\nmoved\nASKED\npiped\n7\nterminal\n1\n");
    assert_eq!(stack.disk().mode("cli/moved"), "0600");

    let forward = format!("exec towline forward --json $BOX 0:{}", web_server().await);
    let mut forward = signed_in(shell(build, &home, &forward)).spawn();
    let url = format!(
        "http://{}",
        forward.ready().await["listen"].as_str().unwrap()
    );
    Api::at(&url).get("/a").await.holds(200, "GET /a HTTP/1.1");

    let package = signed_in(python(build, "everyday.py")).output().await;
    let expected = build.source().join("sdk/python/src/towline/__init__.py");
    assert_eq!(package.trim_end(), expected.to_str().unwrap());
}
