//! `create` over a bad connection, and with a frontend that knows less than the command.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpListener;
use towline_tests::{Build, Frontend, Stack, until};

use super::User;

#[tokio::test]
async fn a_lost_answer_makes_no_second_instance() {
    let stack = Stack::start().await;
    let (user, relay) = User::relayed(&stack).await;
    relay.throttle(Duration::from_secs(1));
    let mut create = user.starts("towline create once");
    let carried = || String::from_utf8_lossy(&relay.carried()).into_owned();
    until("it is answered", async || carried().contains("towline1_")).await;
    relay.cut();
    relay.throttle(Duration::ZERO);
    // A second instance would find its name taken.
    assert_eq!(create.exit_code().await, Some(0));
    assert_eq!(carried().matches(create.stdout().trim()).count(), 2);
}

#[tokio::test]
async fn an_option_that_cannot_be_meant_is_refused() {
    let user = User::new();
    for (options, words) in [
        ("--cpu 1", "--image"),
        ("--no-wait", "--image"),
        ("--image a --cpu 0", "above zero"),
        ("--image a --cpu nan", "above zero"),
        ("--image a --memory 512", "in bytes"),
    ] {
        let create = format!("towline create {options}");
        user.is_told(&create, words).await;
    }
}

#[tokio::test]
#[ignore = "needs tests/released.sh"]
async fn the_released_frontend_is_sent_no_option_that_it_would_ignore() {
    let frontend = Frontend::alone_of(Build::Released, &[]).await;
    let user = User::calling(&frontend);
    for option in ["--template", "--snapshot", "--idle-stop", "--network"] {
        let create = format!("towline create --image a {option} 1");
        user.is_told(&create, &format!("ignore {option}")).await;
    }
    assert_eq!(user.runs("towline list").await, "");
    user.runs("towline create box; towline top").await;
}

/// No frontend of today ignores what the command sends, so this one is a mock.
#[tokio::test]
async fn an_instance_for_which_a_field_was_ignored_is_deleted_again() {
    const ID: &str = "01234567-89ab-4def-8123-456789abcdef";
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (mut user, heard) = (User::new(), Arc::new(Mutex::new(Vec::new())));
    let address = listener.local_addr().unwrap();
    user.set("TOWLINE_URL", format!("http://{address}"));
    let requests = heard.clone();
    let service = service_fn(move |request: Request<_>| {
        let line = format!("{} {}", request.method(), request.uri());
        requests.lock().unwrap().push(line);
        let answer = json!({"instance_id": ID, "join": "secret", "ignored": ["runtime_spec.cpu"]});
        async move { Ok::<_, Infallible>(Response::new(answer.to_string())) }
    });
    tokio::spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            let server = http1::Builder::new();
            tokio::spawn(server.serve_connection(TokioIo::new(tcp), service.clone()));
        }
    });
    let create = "towline create --image a --cpu 1";
    user.is_told(create, "ignored runtime_spec.cpu").await;
    let last = heard.lock().unwrap().pop();
    assert_eq!(last, Some(format!("DELETE /api/agent/{ID}")));
}
