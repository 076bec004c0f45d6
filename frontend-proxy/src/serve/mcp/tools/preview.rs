//! `preview`.

use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use towline_shared::api::previews::{CREATE, NewPreview};
use towline_shared::api::{Route, Ttl};

use super::{Arguments, Effect, Outcome, text};
use crate::serve::mcp::call::Call;
use crate::serve::to_the_end;

/// Make a link with which the user can open a web server in the sandbox in a browser. Start the
/// server with exec first; it may listen on localhost. Give the user the whole link, since a private
/// one holds its secret.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Preview {
    /// The port that the server listens on
    port: NonZeroU16,
    /// Seconds for which the link works. A day by default
    ttl: Option<NonZeroU32>,
    /// Let in anyone who knows the address, without the secret
    #[serde(default)]
    public: bool,
}

impl Arguments for Preview {
    const NAME: &str = "preview";
    const TITLE: &str = "Make a link to a port";
    const ROUTE: Route = CREATE.route();
    const EFFECT: Effect = Effect::Publishes;

    async fn run(self, call: Call) -> Outcome {
        let id = call.instance()?;
        let Call { door, caller, .. } = call;
        let asked = NewPreview {
            port: self.port,
            ttl: self
                .ttl
                .map(|ttl| Ttl(Duration::from_secs(ttl.get().into()))),
            public: Some(self.public),
        };
        // It goes on if the call is cancelled, to make its check for a token revoked meanwhile.
        let create = async move { door.previews.create(&caller, id, asked).await };
        let preview = to_the_end(create).await?;
        text(format!(
            "{}\n[It opens port {} until {:.0}.]",
            preview.url, preview.port, preview.expires_at
        ))
    }
}
