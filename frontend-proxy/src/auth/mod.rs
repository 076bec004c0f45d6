//! Who is calling, and what they may do.

mod caller;
mod credential;
mod hosts;
mod scope;
mod token;

use std::sync::Arc;

use anyhow::ensure;
use http::StatusCode;
use http::request::Parts;
use towline_shared::ApiError;

pub(crate) use caller::{Access, Caller};
pub(crate) use credential::query_without_token;
use hosts::AllowedHosts;
pub(crate) use scope::Scope;
pub use scope::Scopes;
pub use token::Grant;
pub(crate) use token::Signer;

use crate::Settings;

/// How callers are told apart.
pub(crate) enum Gate {
    Tokens(Arc<Signer>),
    /// Anyone who can connect is the operator, but no web page of another origin is.
    Open(AllowedHosts, Arc<Caller>),
}

impl Gate {
    /// Refuses settings that would leave the API open to the network by accident.
    pub(crate) fn check_exposure(settings: &Settings) -> anyhow::Result<()> {
        let exposed = settings.no_auth && !settings.listen.ip().is_loopback();
        ensure!(
            !exposed || !settings.allowed_hosts.is_empty(),
            "--no-auth on {} would let anyone who can connect run code in every sandbox. Listen on \
             loopback, or set allowed_hosts (--allowed-hosts) if a gateway in front checks callers",
            settings.listen
        );
        Ok(())
    }

    pub(crate) fn new(settings: &Settings, signer: Arc<Signer>) -> Self {
        match settings.no_auth {
            true => Self::Open(
                AllowedHosts::new(&settings.allowed_hosts),
                Arc::new(Caller::unchecked()),
            ),
            false => Self::Tokens(signer),
        }
    }

    /// `in_query` lets the token be `?token=`, for callers that cannot set a header.
    pub(crate) fn identify(
        &self,
        request: &Parts,
        in_query: bool,
    ) -> Result<Arc<Caller>, ApiError> {
        match self {
            Self::Open(hosts, caller) => hosts.check(&request.headers).map(|()| caller.clone()),
            Self::Tokens(signer) => {
                let token = credential::find(request, in_query).ok_or_else(|| {
                    unauthorized(
                        "missing_token",
                        "no token: send one as `Authorization: Bearer TOKEN` or in X-Auth",
                    )
                })?;
                signer.verify(&token)
            }
        }
    }
}

fn unauthorized(reason: &'static str, message: impl Into<String>) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, reason, message)
}
