//! An ACP agent's request for permission, as a question to the user.

use serde_json::{Value, json};

use super::connection::reply;
use crate::agent::session::Failure;
use crate::agent::turn::{Turn, fields};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(in crate::agent::protocol) enum Permissions {
    /// Ask the caller, and refuse where no one can answer
    Ask,
    /// Allow each one
    Allow,
    /// Refuse each one
    Refuse,
}

/// What it returns gives the reply to the agent's request `id`.
pub(super) fn decide(
    policy: Permissions,
    turn: &Turn,
    id: Value,
    request: &Value,
) -> Result<impl Future<Output = Value> + use<>, Failure> {
    let options = request["options"].as_array().cloned().unwrap_or_default();
    let tool = &request["toolCall"];
    let question = json!({
        "question": format!("Allow {}?", tool["title"].as_str().unwrap_or("this tool call")),
        "options": options.iter().map(|option| &option["name"]).collect::<Vec<_>>(),
        "tool_id": tool["toolCallId"],
        "args": tool["rawInput"],
    });
    let asked = (policy == Permissions::Ask)
        .then(|| turn.ask(fields("ask_user", question)))
        .transpose()?;
    Ok(async move {
        let answer = match asked {
            Some(asked) => asked.await.unwrap_or_default(),
            None => (policy == Permissions::Allow).into(),
        };
        let outcome = match choose(&options, &answer) {
            Some(option) => json!({"outcome": "selected", "optionId": option["optionId"]}),
            None => json!({"outcome": "cancelled"}),
        };
        reply(&id, json!({"outcome": outcome}))
    })
}

/// The option that `answer` names, or the narrowest that means yes or no. Any other answer is no.
fn choose<'a>(options: &'a [Value], answer: &Value) -> Option<&'a Value> {
    let word = answer
        .as_str()
        .map_or_else(|| answer.to_string(), |text| text.trim().to_lowercase());
    let with = |key: &str, value: &str| {
        options.iter().find(|option| {
            option[key]
                .as_str()
                .is_some_and(|text| text.to_lowercase() == value)
        })
    };
    let kinds = match &*word {
        "true" | "yes" | "y" | "allow" => ["allow_once", "allow_always"],
        _ => ["reject_once", "reject_always"],
    };
    with("name", &word)
        .or(with("optionId", &word))
        .or(with("kind", kinds[0]))
        .or(with("kind", kinds[1]))
}
