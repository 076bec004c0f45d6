//! Templates: launch settings that the operator has named.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::gateway::Gateway;
use super::instances::manage;
use super::launch::AgentSpec;
use super::route::Endpoint;
use super::route::Verb::Get;
use super::schema::Entry;

pub(super) const ALL: &[Entry] = &[LIST.entry()];

pub const LIST: Endpoint<(), (), Templates> = manage(Get, "/api/templates").named(
    "list_templates",
    "List the templates that the caller may use",
);

/// Its environment is left out, since that may hold secrets
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Template {
    pub name: String,
    pub image: String,
    pub user: Option<String>,
    /// Whether a request can name another user
    #[serde(default)]
    pub switch_users: bool,
    pub workspace: String,
    /// In thousandths of a core
    pub cpu: u32,
    /// In MB
    pub memory: u32,
    pub processes: u32,
    pub cmds: Vec<Vec<String>>,
    pub agent: Option<AgentSpec>,
    /// `default` or `none`
    pub network: String,
    pub gateway: Option<Gateway>,
    /// In seconds
    pub idle_stop: Option<f64>,
    /// How many sandboxes are kept started and unclaimed
    pub warm: u32,
    /// How many of those could be claimed now
    pub ready: u32,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Templates {
    pub templates: Vec<Template>,
}
