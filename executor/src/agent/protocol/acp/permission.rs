//! An ACP agent's request for permission, as a question to the user.

use agent_client_protocol_schema::v1::{
    self as acp, PermissionOption, PermissionOptionKind as Kind, RequestPermissionOutcome,
};
use serde_json::Value;

use super::tools::Description;
use crate::agent::message::typed;
use crate::agent::session::Failure;
use crate::agent::text::{Json, Text};
use crate::agent::turn::Turn;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Permissions {
    /// Ask the caller, and refuse where no one can answer
    Ask,
    /// Allow each one
    Allow,
    /// Refuse each one
    Refuse,
}

/// What it returns gives the outcome, once there is one.
pub(super) async fn decide(
    policy: Permissions,
    turn: &Turn,
    tool: Description,
    options: Vec<PermissionOption>,
) -> Result<impl Future<Output = RequestPermissionOutcome> + use<>, Failure> {
    /// An answer that is longer names no option.
    const LONGEST: u64 = 64 * 1024;
    let question = match tool.name.is_empty() {
        true => "Allow this tool call?".into(),
        false => Text::from("Allow ").then(tool.name).then("?"),
    };
    let names: Vec<_> = options.iter().map(|option| &option.name).collect();
    let event = typed("ask_user")
        .and(tool.members)
        .with("options", Json::of(names));
    let asked = match policy {
        Permissions::Ask => Some(turn.ask(event, question.into()).await?),
        _ => None,
    };
    Ok(async move {
        let answer = match asked {
            Some(asked) => {
                let answer = Json::from(asked.await).rope().fetch(0..LONGEST).await;
                serde_json::from_slice(&answer.unwrap_or_default()).unwrap_or_default()
            }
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
