//! The part of a new instance's request that has the frontend start its container.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema::leaf_names;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Launch {
    /// With this, the frontend starts a container for the instance
    pub runtime_spec: Option<RuntimeSpec>,
    #[serde(flatten)]
    pub settings: LaunchSettings,
}

/// These may stand at the top level or in `runtime_spec`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct LaunchSettings {
    /// The container's working directory: `/workspace` by default
    pub workspace: Option<String>,
    /// The environment of the executor and of all that it starts
    pub env_vars: Option<BTreeMap<String, String>>,
    pub agent: Option<AgentSpec>,
    /// Run the executor as root, and the work as the container's user unless a request names another
    #[serde(skip_serializing_if = "Option::is_none")]
    pub switch_users: Option<bool>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct RuntimeSpec {
    #[serde(default)]
    pub rootfs: Rootfs,
    /// In thousandths of a core
    pub cpu: Option<u32>,
    /// In MB
    pub memory: Option<u32>,
    /// Processes and threads
    pub processes: Option<u32>,
    /// Argument lists, started in order as background processes
    pub cmds: Option<Vec<Vec<String>>>,
    pub probes: Option<Probes>,
    /// `default` or `none`
    pub network: Option<String>,
    #[serde(flatten)]
    pub settings: LaunchSettings,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Rootfs {
    /// The image. A template or a snapshot has its own
    #[serde(default)]
    pub imageurl: String,
    /// `NAME`, `UID` or `UID:GID`
    pub user: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct AgentSpec {
    /// The command line that runs the agent
    pub command: Option<String>,
    /// `text`, `jsonl` or `acp`
    pub protocol: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Probes {
    pub startup: Option<Probe>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Probe {
    pub tcp_socket: Option<TcpProbe>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct TcpProbe {
    /// The instance is not `running` until this port accepts a connection
    pub port: Option<NonZeroU16>,
}

impl Launch {
    /// The dotted name of each field that holds a value, such as `runtime_spec.rootfs.user`.
    pub fn field_names() -> Vec<String> {
        leaf_names(Self::json_schema)
    }
}

impl LaunchSettings {
    /// Each setting from `self`, or else from `other`.
    pub fn or(self, other: Self) -> Self {
        let agent = match (self.agent, other.agent) {
            (Some(own), Some(other)) => Some(AgentSpec {
                command: own.command.or(other.command),
                protocol: own.protocol.or(other.protocol),
            }),
            (own, other) => own.or(other),
        };
        Self {
            workspace: self.workspace.or(other.workspace),
            env_vars: self.env_vars.or(other.env_vars),
            agent,
            switch_users: self.switch_users.or(other.switch_users),
        }
    }
}
