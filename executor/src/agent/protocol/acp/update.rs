//! An ACP agent's session updates, as the events that every agent has.

use serde_json::{Map, Value, json};

use crate::agent::turn::fields;

/// The events for `update`. Text for the user is also added to `result`.
pub(super) fn events(update: &Value, result: &mut String) -> Vec<Map<String, Value>> {
    let text = update["content"]["text"].as_str();
    match (update["sessionUpdate"].as_str(), text) {
        (Some("agent_message_chunk"), Some(text)) => {
            result.push_str(text);
            vec![fields("assistant", json!({"content": text, "delta": true}))]
        }
        (Some("agent_thought_chunk"), Some(text)) => {
            vec![fields("thinking", json!({"content": text, "delta": true}))]
        }
        (Some("tool_call"), _) => {
            let args = update.get("rawInput").cloned().unwrap_or(json!({}));
            let call = json!({"tool_id": update["toolCallId"], "name": update["title"], "kind": update["kind"], "args": args});
            [fields("tool_call", call)]
                .into_iter()
                .chain(tool_result(update))
                .collect()
        }
        (Some("tool_call_update"), _) => tool_result(update).into_iter().collect(),
        (Some("plan"), _) => vec![fields("plan", json!({"entries": update["entries"]}))],
        _ => Vec::new(),
    }
}

/// `None` while the tool is still at work.
fn tool_result(update: &Value) -> Option<Map<String, Value>> {
    let status = match update["status"].as_str()? {
        "completed" => "success",
        "failed" => "error",
        _ => return None,
    };
    let contents = update["content"].as_array().into_iter().flatten();
    let texts: Vec<_> = contents
        .filter_map(|item| item["content"]["text"].as_str())
        .collect();
    let result = match &update["rawOutput"] {
        Value::String(raw) if texts.is_empty() => raw.clone(),
        raw if texts.is_empty() && !raw.is_null() => raw.to_string(),
        _ => texts.join("\n"),
    };
    Some(fields(
        "tool_result",
        json!({"tool_id": update["toolCallId"], "status": status, "result": result}),
    ))
}
