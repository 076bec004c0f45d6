//! An ACP agent's lines, for `fuzz/`.

use bytes::Bytes;
use serde::de::IgnoredAny;
use serde_json::Value;
use towline_shared::api::agent::AnyObject;
use towline_shared::body::parse_json;

use super::news::{self, FromAgent, Message, Update};
use super::tool_news::ToolNews;
use crate::agent::text::{Document, Json};

/// All that is passed on from a line is JSON on one line, and a chunk's text is what serde reads.
pub fn acp(lines: &[u8]) {
    lines.split(|&byte| byte == b'\n').for_each(check);
}

fn check(line: &[u8]) {
    let document = Document::new(&Bytes::copy_from_slice(line).into()).expect("it is in memory");
    if document.parse::<AnyObject>().is_err() {
        return;
    }
    let message = news::read(document.root()).expect("it is a valid object");
    let Message::Call { news, unheard, .. } = message else {
        return;
    };
    let mut passed = Vec::from_iter(unheard);
    match news.map(|news| *news) {
        Some(FromAgent::Update(Update::Words(chunk) | Update::Thoughts(chunk))) => {
            let text = chunk.text.read_whole().expect("it is in memory");
            assert_eq!(chunk.size, text.len() as u64);
            if let Ok(whole) = parse_json::<Value>(line) {
                assert_eq!(whole["params"]["update"]["content"]["text"], text);
            }
        }
        Some(FromAgent::Update(Update::Plan(event) | Update::Notice(event))) => {
            passed.push(event.into());
        }
        Some(
            FromAgent::Update(Update::ToolCall(call) | Update::ToolProgress(call))
            | FromAgent::Permission { call, .. },
        ) => passed.extend(parts(call)),
        None => {}
    }
    for json in passed {
        let json = json.rope().read(0..u64::MAX).expect("it is in memory");
        assert!(!json.contains(&b'\n') && parse_json::<IgnoredAny>(&json).is_ok());
    }
}

fn parts(call: ToolNews) -> impl Iterator<Item = Json> {
    let mut texts = vec![call.printed];
    texts.extend(call.title.map(|title| title.value));
    texts.extend(call.raw_output.map(|output| output.text));
    if let Some(content) = call.content {
        texts.extend([content.text.value, content.diff.value]);
    }
    let args = call.args.map(|args| args.value.json);
    texts.into_iter().map(Json::from).chain(args)
}
