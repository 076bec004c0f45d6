//! Minting narrower tokens, and revoking them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use towline_shared::api::Ttl;
use towline_shared::api::keys::{self, NewToken, Revocation, Token};
use towline_shared::units::parse_duration;

use crate::client::{Client, field};
use crate::output::{self, Format, show};
use crate::remote::Address;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print a token that is no wider and lives no longer than yours
    Create {
        /// Confine it to one instance, by name or ID
        #[arg(long, value_name = "NAME")]
        instance: Option<String>,
        /// Allow only these: instances, files:read, files:write, input, exec, ports
        #[arg(long, value_delimiter = ',')]
        scope: Vec<String>,
        /// Allow only downloading this file
        #[arg(long, value_name = "NAME:PATH", conflicts_with_all = ["instance", "scope"])]
        path: Option<Address>,
        /// How long it works
        #[arg(long, default_value = "1h", value_parser = parse_duration, value_name = "TIME")]
        ttl: Duration,
    },
    /// End a token and those made from it, or all that were issued before some time
    Revoke {
        /// The token's ID, as `create` printed it
        #[arg(required_unless_present = "before")]
        jti: Option<String>,
        /// `now`, or seconds since 1970. That can include the token in use
        #[arg(long, conflicts_with = "jti", value_parser = parse_time, value_name = "TIME")]
        before: Option<u64>,
    },
}

impl Command {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        match self {
            Self::Create {
                instance,
                scope,
                path,
                ttl,
            } => {
                let mut body = NewToken {
                    instance: None,
                    scope: (!scope.is_empty()).then(|| scope.join(" ")),
                    path: None,
                    ttl: Ttl(Duration::from_secs(ttl.as_secs_f64().ceil() as u64)),
                };
                if let Some(name) = instance {
                    body.instance = Some(client.instance(&name).await?.id.to_string());
                }
                if let Some(address) = path {
                    let file = address.find(client).await?;
                    (body.instance, body.path) =
                        (Some(file.instance.id.to_string()), Some(file.path));
                }
                let answer = client.call(keys::MINT_TOKEN).json(&body).answer().await?;
                format.print(answer.json(), &answer.get(field!(Token.token))?)?;
                if format == Format::Text {
                    output::note(&format!(
                        "To end it early: towline token revoke {}",
                        show(&answer, field!(Token.jti))
                    ));
                }
            }
            Self::Revoke { jti, before } => {
                let body = Revocation {
                    jti,
                    before: before.map(|seconds| seconds as f64),
                    ..Default::default()
                };
                client
                    .call(keys::REVOKE_TOKENS)
                    .json(&body)
                    .answer()
                    .await?;
                output::note("Revoked.");
            }
        }
        Ok(())
    }
}

fn parse_time(text: &str) -> Result<u64, &'static str> {
    match text.eq_ignore_ascii_case("now") {
        // Rounded up, to cover tokens of this very second. The frontend caps it at its own clock.
        true => Ok(SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs()
            + 1),
        false => text
            .parse()
            .map_err(|_| "expected `now`, or seconds since 1970 as `date +%s` prints them"),
    }
}
