//! Who is calling, and what they may do.

mod caller;
mod credential;
mod hosts;
mod scope;
mod token;

use std::borrow::Cow;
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

    /// A gateway that checks HTTP callers does not check these, so `--no-auth` opens SSH only on
    /// loopback.
    pub(crate) fn for_ssh(settings: &Settings, signer: Arc<Signer>) -> Self {
        match settings.ssh_listen.ip().is_loopback() {
            true => Self::new(settings, signer),
            false => Self::Tokens(signer),
        }
    }

    /// The caller that needs no credential, if there is one.
    pub(crate) fn anyone(&self) -> Option<Arc<Caller>> {
        match self {
            Self::Open(_, caller) => Some(caller.clone()),
            Self::Tokens(_) => None,
        }
    }

    /// For a token that came outside HTTP.
    pub(crate) fn verify(&self, token: &str) -> Result<Arc<Caller>, ApiError> {
        match self {
            Self::Open(_, caller) => Ok(caller.clone()),
            Self::Tokens(signer) => signer.verify(token),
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
                let mut verdicts =
                    credential::candidates(request, in_query).map(|token| signer.verify(&token));
                let first = verdicts.next().ok_or_else(|| {
                    unauthorized(
                        "missing_token",
                        "no token: send one as `Authorization: Bearer TOKEN` or in X-Auth",
                    )
                })?;
                first.or_else(|refusal| verdicts.find_map(Result::ok).ok_or(refusal))
            }
        }
    }

    /// Takes every token of this frontend's out of a request that is bound for a port, and returns
    /// its query without them and without the parameters `also`.
    pub(crate) fn remove_tokens(&self, request: &mut Parts, also: &[&str]) -> String {
        let is_ours = |token: &Cow<'_, str>| matches!(self, Self::Tokens(signer) if signer.verify(token).is_ok());
        let tokens: Vec<_> = credential::candidates(request, true)
            .filter(is_ours)
            .map(Cow::into_owned)
            .collect();
        credential::remove(request, &tokens, also)
    }
}

fn unauthorized(reason: &'static str, message: impl Into<String>) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, reason, message)
}
