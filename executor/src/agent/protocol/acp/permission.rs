//! An ACP agent's request for permission, as a question to the user.

use agent_client_protocol_schema::v1::{
    self as acp, PermissionOption, PermissionOptionKind as Kind, RequestPermissionOutcome,
};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::tools::Description;
use crate::agent::session::Failure;
use crate::agent::turn::{Turn, fields};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Permissions {
    /// Ask the caller, and refuse where no one can answer
    Ask,
    /// Allow each one
    Allow,
    /// Refuse each one
    Refuse,
}

/// As the schema has it, but an option of an unknown kind is left out.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Request {
    pub(super) tool_call: acp::ToolCallUpdate,
    #[serde(deserialize_with = "known_options")]
    pub(super) options: Vec<PermissionOption>,
}

/// What it returns gives the outcome, once there is one.
pub(super) fn decide(
    policy: Permissions,
    turn: &Turn,
    tool: Description,
    options: Vec<PermissionOption>,
) -> Result<impl Future<Output = RequestPermissionOutcome> + use<>, Failure> {
    let mut question = json!(tool);
    question["question"] = match &*tool.name {
        "" => "Allow this tool call?".into(),
        name => format!("Allow {name}?").into(),
    };
    question["options"] = options.iter().map(|option| &*option.name).collect();
    let asked = (policy == Permissions::Ask)
        .then(|| turn.ask(fields("ask_user", question)))
        .transpose()?;
    Ok(async move {
        let answer = match asked {
            Some(asked) => asked.await.unwrap_or_default(),
            None => (policy == Permissions::Allow).into(),
        };
        choose(&options, &answer).map_or(RequestPermissionOutcome::Cancelled, |option| {
            let selected = acp::SelectedPermissionOutcome::new(option.option_id.clone());
            RequestPermissionOutcome::Selected(selected)
        })
    })
}

/// The option that `answer` names, or the narrowest that means yes or no. Any other answer is no.
fn choose<'a>(options: &'a [PermissionOption], answer: &Value) -> Option<&'a PermissionOption> {
    let word = answer
        .as_str()
        .map_or_else(|| answer.to_string(), |text| text.trim().to_lowercase());
    let kinds = match &*word {
        "true" | "yes" | "y" | "allow" => [Kind::AllowOnce, Kind::AllowAlways],
        _ => [Kind::RejectOnce, Kind::RejectAlways],
    };
    let find = |is_it: &dyn Fn(&PermissionOption) -> bool| options.iter().find(|it| is_it(it));
    find(&|option| option.name.to_lowercase() == word)
        .or(find(&|option| option.option_id.0.to_lowercase() == word))
        .or(find(&|option| option.kind == kinds[0]))
        .or(find(&|option| option.kind == kinds[1]))
}

fn known_options<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<PermissionOption>, D::Error> {
    let options = Vec::<Value>::deserialize(list)?.into_iter();
    Ok(options.flat_map(serde_json::from_value).collect())
}
