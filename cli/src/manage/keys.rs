//! SSH keys and join keys.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use towline_shared::api::Ttl;
use towline_shared::api::keys::{
    self, AddedSshKey, CreatedJoinKey, JoinKey, Keys, NewJoinKey, NewSshKey, SshKey,
};
use towline_shared::text::trim_pasted;
use towline_shared::units::parse_duration;
use uuid::Uuid;

use super::gateway::Grant;
use super::instances::print_join;
use crate::client::{Client, field};
use crate::options::parse_pair;
use crate::output::{Format, column};

#[derive(clap::Subcommand)]
pub(crate) enum Ssh {
    /// Let a public key log in to all of your instances, and print its ID
    Add {
        /// A .pub file
        file: PathBuf,
    },
    /// List the keys
    List,
    /// Delete a key, and end its connections
    Delete { key_id: String },
}

#[derive(clap::Subcommand)]
pub(crate) enum Join {
    /// Print a join string that gives each executor an instance of its own
    Create {
        /// A label for those instances. May be repeated
        #[arg(short, long, value_parser = parse_pair, value_name = "KEY=VALUE")]
        label: Vec<(String, String)>,
        /// The most instances that it may have at once
        #[arg(long, value_name = "COUNT")]
        max_instances: Option<NonZeroU32>,
        /// How long executors can join with it
        #[arg(long, value_parser = parse_duration, value_name = "TIME")]
        ttl: Option<Duration>,
        #[command(flatten)]
        grant: Grant,
    },
    /// List the keys
    List,
    /// Delete a key
    Delete { key_id: Uuid },
}

impl Ssh {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        match self {
            Self::Add { file } => {
                let mut key = String::new();
                File::open(&file)
                    .and_then(|it| it.take(64 * 1024).read_to_string(&mut key))
                    .with_context(|| format!("cannot read {}", file.display()))?;
                ensure!(
                    !key.contains("PRIVATE KEY") && !key.contains("Private-Lines"),
                    "{} is a private key, so it was not sent; give its .pub file",
                    file.display()
                );
                let body = NewSshKey {
                    public_key: trim_pasted(&key).to_owned(),
                };
                let answer = client.call(keys::ADD_SSH_KEY).json(&body).answer().await?;
                format.print(answer.json(), &answer.get(field!(AddedSshKey.key_id))?)?;
            }
            Self::List => {
                let mut answer = client.call(keys::LIST_SSH_KEYS).answer().await?;
                let columns = [
                    column("ID", field!(SshKey.key_id)),
                    column("FINGERPRINT", field!(SshKey.fingerprint)),
                    column("ADDED", field!(SshKey.created_at)),
                ];
                format.table(
                    &answer.list(field!(Keys<SshKey>.keys)),
                    &columns,
                    "No SSH keys. `towline ssh-key add FILE.pub` adds one.",
                )?;
            }
            Self::Delete { key_id } => {
                let key_id = key_id.parse::<Uuid>().map_or(key_id, |id| id.to_string());
                client
                    .call_at(keys::DELETE_SSH_KEY, &[&key_id])
                    .answer()
                    .await?;
            }
        }
        Ok(())
    }
}

impl Join {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        match self {
            Self::Create {
                label,
                max_instances,
                ttl,
                grant,
            } => {
                let body = NewJoinKey {
                    labels: Some(BTreeMap::from_iter(label)),
                    max_instances,
                    ttl: ttl.map(Ttl),
                    gateway: grant.asked(),
                };
                let answer = client
                    .call(keys::CREATE_JOIN_KEY)
                    .json(&body)
                    .answer()
                    .await?;
                let id = answer.get(field!(CreatedJoinKey.key_id))?;
                let join = answer.get(field!(CreatedJoinKey.join))?;
                let done = format!("Created the join key {id}.");
                print_join(format, answer.json(), &join, &done)?;
            }
            Self::List => {
                let mut answer = client.call(keys::LIST_JOIN_KEYS).answer().await?;
                let columns = [
                    column("ID", field!(JoinKey.key_id)),
                    column("INSTANCES", field!(JoinKey.instances)),
                    column("MAX", field!(JoinKey.max_instances)),
                    column("EXPIRES", field!(JoinKey.expires_at)),
                    column("LABELS", field!(JoinKey.labels)),
                    column("GATEWAY", field!(JoinKey.gateway)),
                ];
                format.table(
                    &answer.list(field!(Keys<JoinKey>.keys)),
                    &columns,
                    "No join keys. `towline join-key create` makes one.",
                )?;
            }
            Self::Delete { key_id } => {
                client
                    .call_at(keys::DELETE_JOIN_KEY, &[&key_id.to_string()])
                    .answer()
                    .await?;
            }
        }
        Ok(())
    }
}
