//! What pages can and cannot do in a real browser.

use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::{Page, Stack};

fn given(stack: &Stack) -> Value {
    json!({
        "api": stack.api.url(),
        "box": stack.call(Method::GET, "").url(),
        "token": stack.api.token(),
        "path": stack.path("note"),
    })
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn a_page_on_an_allowed_origin_uploads_sends_input_and_reads_events() {
    let page = Page::bind().await;
    let stack = Stack::with(&["--cors-origins", &page.origin], &["--agent=cat note"]).await;
    let script = "
        const headers = {authorization: `Bearer ${given.token}`};
        const body = new FormData();
        body.append('path', given.path);
        body.append('file', new Blob(['from the page']));
        const upload = await fetch(`${given.box}/files/upload`, {method: 'POST', headers, body});
        const turn = await fetch(`${given.box}/input`, {
            method: 'POST',
            headers: {...headers, 'content-type': 'application/json', accept: 'text/event-stream'},
            body: JSON.stringify({prompt: 'go'}),
        });
        const events = (await turn.text()).split('\\n').filter(line => line.startsWith('data:'));
        return {
            upload: upload.status,
            hasTrace: upload.headers.has('x-trace-id'),
            result: JSON.parse(events.at(-1).slice(5)).result,
            refusal: (await (await fetch(given.box, {method: 'DELETE'})).json()).reason,
            socket: await socket(`${given.box}/ws?token=${given.token}`),
        };";
    assert_eq!(
        page.run(&page.origin, given(&stack), script).await,
        json!({"upload": 200, "hasTrace": true, "result": "from the page", "refusal": "missing_token", "socket": "open"})
    );
}

/// Tries to read, to write and to open a socket.
const INTRUDER: &str = "
    await status(`${given.box}/files/mkdir?path=${given.path}`, {method: 'POST', mode: 'no-cors'});
    return {
        origin: window.origin,
        storage: await tried(() => localStorage.length),
        list: await status(`${given.api}/api/agent`),
        upload: await status(`${given.box}/files/upload?path=${given.path}`, {method: 'PUT', body: 'x'}),
        socket: await socket(`${given.box}/ws`),
    };";

#[tokio::test]
#[ignore = "needs chromium"]
async fn a_page_from_a_sandboxs_port_cannot_use_the_frontends_origin() {
    let (page, stack) = (Page::bind().await, Stack::with(&["--no-auth"], &[]).await);
    let url = stack.call(Method::GET, &format!("/ports/{}/", page.port));
    assert_eq!(
        page.run(&url.url(), given(&stack), INTRUDER).await,
        json!({"origin": "null", "storage": "blocked", "list": "blocked", "upload": "blocked", "socket": "blocked"})
    );
    assert!(!stack.disk().has("note"));
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn without_tokens_a_foreign_page_reaches_nothing_and_an_allowed_one_everything() {
    let (foreign, allowed) = (Page::bind().await, Page::bind().await);
    let stack = Stack::with(&["--no-auth", "--cors-origins", &allowed.origin], &[]).await;
    assert_eq!(
        foreign.run(&foreign.origin, given(&stack), INTRUDER).await,
        json!({"origin": foreign.origin, "storage": 0, "list": "blocked", "upload": "blocked", "socket": "blocked"})
    );
    assert!(!stack.disk().has("note"));
    // Its upload meets the directory that it has just made.
    assert_eq!(
        allowed.run(&allowed.origin, given(&stack), INTRUDER).await,
        json!({"origin": allowed.origin, "storage": 0, "list": 200, "upload": 500, "socket": "open"})
    );
}
