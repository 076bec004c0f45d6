//! Inputs that are signed.

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use jsonwebtoken::get_current_timestamp as now;
use reqwest::Method;
use serde_json::{Value, json};
use towline_tests::Stack;

use super::input::refusal;
use super::jsonl::{echoed, echoing};
use super::websocket::open;

/// An input whose payload is the JSON `text`, signed as it is written.
pub(super) fn signed(text: &str) -> Value {
    let key = Ed25519KeyPair::generate().unwrap();
    json!({
        "from": format!("0x{}", hex::encode(key.public_key())),
        "signature": hex::encode(key.sign(text.as_bytes())),
        "payload": text.parse::<Value>().unwrap(),
    })
}

fn signed_at(time: u64) -> Value {
    signed(&format!(r#"{{"prompt":"signed","timestamp":{time}}}"#))
}

#[tokio::test]
async fn each_form_that_clients_sign_is_accepted_with_numbers_as_written() {
    let (stack, time) = (echoing().await, now());
    let sent =
        format!(r#"{{ "timestamp": {time}.50, "prompt": "é😀", "a": {{"z": 1e3, "b": 2}} }}"#);
    for start in [
        r#"{"a":{"b":2,"z":1e3},"prompt":"\u00e9\ud83d\ude00""#,
        r#"{"a":{"b":2,"z":1e3},"prompt":"é😀""#,
        r#"{"a":{"z":1e3,"b":2},"prompt":"é😀""#,
    ] {
        let input = signed(&format!(r#"{start},"timestamp":{time}.50}}"#));
        let (from, signature) = (&input["from"], &input["signature"]);
        let body = format!(r#"{{"from":{from},"signature":{signature},"payload":{sent}}}"#);
        let answer = stack.call(Method::POST, "/input").body(body).await.ok();
        assert_eq!(&echoed(&answer)["from"], from);
    }
}

#[tokio::test]
async fn the_signed_prompt_runs_and_not_the_one_beside_it() {
    let stack = echoing().await;
    let mut input = signed_at(now());
    (input["type"], input["prompt"]) = ("INPUT".into(), "unsigned".into());
    let mut socket = open(&stack).await;
    socket.send(input.clone()).await;
    for answer in [
        socket.expect("OUTPUT").await,
        stack.input(input.clone()).await.ok(),
    ] {
        let line = echoed(&answer);
        assert_eq!(
            json!([line["prompt"], line["from"]]),
            json!(["signed", input["from"]])
        );
    }
}

#[tokio::test]
async fn the_signer_is_not_named_for_what_it_did_not_sign() {
    let stack = echoing().await;
    for (field, unsigned) in [
        ("files", json!([{"name": "a", "data": "eA=="}])),
        ("images", json!(["data:image/png;base64,eA=="])),
        (
            "session",
            json!({"messages": [{"role": "user", "content": "a"}]}),
        ),
    ] {
        let mut input = signed_at(now());
        input[field] = unsigned;
        assert_eq!(echoed(&stack.input(input).await.ok())["from"], Value::Null);
    }
}

#[tokio::test]
async fn a_bad_signature_is_401_and_a_good_one_is_no_token() {
    let stack = Stack::with_agent("touch ran").await;
    let changed = |pointer, value: Value| {
        let mut input = signed_at(now());
        *input.pointer_mut(pointer).unwrap() = value;
        input
    };
    let mut socket = open(&stack).await;
    for (mut input, cause) in [
        (changed("/payload/prompt", "other".into()), "does not match"),
        (changed("/from", "0x12".into()), "from must be"),
        (changed("/signature", Value::Null), "needs"),
        (signed(r#"{"prompt":"a"}"#), "timestamp"),
        (signed_at(now() - 400), "timestamp"),
        (signed_at(now() + 400), "timestamp"),
    ] {
        let message = refusal(stack.input(input.clone()).await, 401, "invalid_signature");
        assert!(message.contains(cause), "{message}");
        input["type"] = "INPUT".into();
        socket.send(input).await;
        assert_eq!(socket.expect("ERROR").await["reason"], "invalid_signature");
    }
    refusal(
        stack.anonymous().input(signed_at(now())).await,
        401,
        "missing_token",
    );
    assert!(stack.disk().files().is_empty());
}
