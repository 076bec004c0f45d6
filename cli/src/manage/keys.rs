//! SSH keys and join keys.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use reqwest::Method;
use serde_json::json;
use towline_shared::text::trim_pasted;
use towline_shared::units::parse_duration;
use uuid::Uuid;

use super::instances::print_join;
use crate::client::{self, Client, Request, segment};
use crate::commands::parse_pair;
use crate::output::{Format, text};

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
                let body = json!({"public_key": trim_pasted(&key)});
                let answer = client
                    .request(Method::POST, "/api/ssh-keys")
                    .json(&body)
                    .answer()
                    .await?;
                format.print(&answer, &text(&answer["key_id"]))?;
            }
            Self::List => {
                let keys = client::list(
                    client
                        .request(Method::GET, "/api/ssh-keys")
                        .answer()
                        .await?,
                    "keys",
                );
                let columns = [
                    ("ID", "key_id"),
                    ("FINGERPRINT", "fingerprint"),
                    ("ADDED", "created_at"),
                ];
                format.table(
                    &keys,
                    &columns,
                    "No SSH keys. `towline ssh-key add FILE.pub` adds one.",
                )?;
            }
            Self::Delete { key_id } => {
                let segment = key_id
                    .parse::<Uuid>()
                    .map_or_else(|_| segment(&key_id), |id| id.to_string());
                client
                    .request(Method::DELETE, &format!("/api/ssh-keys/{segment}"))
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
            } => {
                let body = json!({"labels": BTreeMap::from_iter(label), "max_instances": max_instances, "ttl": ttl.map(|ttl| ttl.as_secs_f64())});
                let answer = client
                    .request(Method::POST, "/api/join-keys")
                    .json(&body)
                    .answer()
                    .await?;
                print_join(
                    format,
                    &answer,
                    &format!("Created the join key {}.", text(&answer["key_id"])),
                )?;
            }
            Self::List => {
                let keys = client::list(
                    client
                        .request(Method::GET, "/api/join-keys")
                        .answer()
                        .await?,
                    "keys",
                );
                let columns = [
                    ("ID", "key_id"),
                    ("INSTANCES", "instances"),
                    ("MAX", "max_instances"),
                    ("EXPIRES", "expires_at"),
                    ("LABELS", "labels"),
                ];
                format.table(
                    &keys,
                    &columns,
                    "No join keys. `towline join-key create` makes one.",
                )?;
            }
            Self::Delete { key_id } => {
                client
                    .request(Method::DELETE, &format!("/api/join-keys/{key_id}"))
                    .answer()
                    .await?;
            }
        }
        Ok(())
    }
}
