//! Who is calling, and what they may do.

mod caller;
mod claims;
mod credential;
mod hosts;
mod jwks;
mod pass;
mod provider;
mod refresh;
mod signing;
mod token;
mod trust;
mod verdict;

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::ensure;
use http::HeaderMap;
use http::request::Parts;
use towline_shared::api::Access;
use towline_shared::{ApiError, Reason};

pub(crate) use caller::Caller;
pub use claims::Grant;
pub(crate) use claims::Narrowing;
pub(crate) use credential::query_value;
use hosts::AllowedHosts;
pub(crate) use pass::Pass;
pub use signing::KeyCommand;
pub(crate) use token::Tokens;
use verdict::Refusal;

use crate::settings::tokens::Settings;

/// How callers are told apart.
pub(crate) enum Gate {
    Tokens(Arc<Tokens>),
    /// Anyone who can connect is the operator, but no web page of another origin is.
    Open(AllowedHosts, Arc<Caller>, Arc<Tokens>),
}

impl Gate {
    /// Refuses settings that would leave the API open to the network by accident.
    pub(crate) fn check_exposure(settings: &crate::Settings) -> anyhow::Result<()> {
        let exposed = settings.no_auth && !settings.listen.ip().is_loopback();
        ensure!(
            !exposed || !settings.allowed_hosts.is_empty(),
            "--no-auth on {} would let anyone who can connect run code in every sandbox. Listen on \
             loopback, or set allowed_hosts (--allowed-hosts) if a gateway in front checks callers",
            settings.listen
        );
        Ok(())
    }

    pub(crate) fn new(settings: &crate::Settings, tokens: Arc<Tokens>) -> Self {
        match settings.no_auth {
            true => Self::Open(
                AllowedHosts::new(settings),
                Arc::new(Caller::unchecked()),
                tokens,
            ),
            false => Self::Tokens(tokens),
        }
    }

    /// For SSH's listener or E2B's. A gateway that checks the API's callers does not check these, so
    /// `--no-auth` opens them only on loopback.
    pub(crate) fn beside_api(
        settings: &crate::Settings,
        listen: SocketAddr,
        tokens: Arc<Tokens>,
    ) -> Self {
        match listen.ip().is_loopback() {
            true => Self::new(settings, tokens),
            false => Self::Tokens(tokens),
        }
    }

    /// The caller that needs no credential, if there is one.
    pub(crate) fn anyone(&self) -> Option<Arc<Caller>> {
        match self {
            Self::Open(_, caller, _) => Some(caller.clone()),
            Self::Tokens(_) => None,
        }
    }

    pub(crate) fn tokens(&self) -> &Tokens {
        match self {
            Self::Tokens(tokens) | Self::Open(.., tokens) => tokens,
        }
    }

    /// A pass that no token stands behind could never be revoked, so it is good only while tokens are off.
    pub(crate) fn uphold(&self, pass: &Pass) -> Result<(), ApiError> {
        if pass.caller.lineage.is_none() && matches!(self, Self::Tokens(_)) {
            let message = "invalid access token: it was given out under no_auth; connect again";
            return Err(ApiError::new(Reason::InvalidToken, message));
        }
        Ok(())
    }

    /// For a token that came outside HTTP, where a link is of no use.
    pub(crate) async fn verify(&self, token: &str) -> Result<Arc<Caller>, ApiError> {
        let caller = match self {
            Self::Open(_, caller, _) => caller.clone(),
            Self::Tokens(tokens) => tokens.verify(token).await?,
        };
        caller.require(Access::AnyToken).map(|()| caller)
    }

    /// `in_query` lets the token be `?token=`, for callers that cannot set a header.
    pub(crate) async fn identify(
        &self,
        request: &Parts,
        in_query: bool,
    ) -> Result<Arc<Caller>, ApiError> {
        let tokens = match self {
            Self::Open(hosts, caller, _) => {
                return hosts.check(&request.headers).map(|()| caller.clone());
            }
            Self::Tokens(tokens) => tokens,
        };
        let candidates = || credential::candidates(request, in_query);
        if let Some(caller) = candidates().find_map(|token| tokens.check(&token).ok()) {
            return Ok(caller);
        }
        // Only now is a key looked for, since a sandbox's own token may stand beside a good one.
        let mut first = None;
        for token in candidates().map(Cow::into_owned).collect::<Vec<_>>() {
            match Box::pin(tokens.verify(&token)).await {
                Ok(caller) => return Ok(caller),
                Err(refusal) => first = first.or(Some(refusal)),
            }
        }
        let mut missing =
            "no token: send one as `Authorization: Bearer TOKEN` or in X-Auth".to_owned();
        if !in_query && query_value(&request.uri, credential::PARAMETER).is_some() {
            missing += ". `?token=` does not count here, since addresses leak into logs and pages. \
                        It is for WebSockets and downloads, and a browser opens a port by a preview";
        }
        Err(first.map_or_else(
            || ApiError::new(Reason::MissingToken, missing),
            ApiError::from,
        ))
    }

    /// For a host on which every other credential is an app's own. The token must be good even where
    /// tokens are turned off, since nothing may be checking callers in front of that host.
    pub(crate) async fn identify_by_x_auth(
        &self,
        headers: &HeaderMap,
    ) -> Option<Result<Arc<Caller>, ApiError>> {
        let verdict = self.tokens().verify(credential::x_auth(headers)?).await;
        Some(verdict.map_err(ApiError::from))
    }

    /// Takes every token and pass of this frontend's out of a request that is bound for a port, and returns
    /// its query without them and without the parameters `also`.
    pub(crate) fn remove_tokens(&self, request: &mut Parts, also: &[&str]) -> String {
        let tokens: Vec<_> = credential::candidates(request, true)
            .filter(|token| self.is_own(token))
            .map(Cow::into_owned)
            .chain([pass::PREFIX.to_owned()])
            .collect();
        credential::remove(request, &tokens, also)
    }

    /// A token with an unknown key may be ours, signed with a key that has not been read yet.
    pub(crate) fn is_own(&self, token: &str) -> bool {
        match self {
            Self::Tokens(tokens) => {
                matches!(tokens.check(token), Ok(_) | Err(Refusal::UnknownKey(_)))
            }
            Self::Open(..) => false,
        }
    }
}

fn forbidden(message: impl Into<String>) -> ApiError {
    ApiError::new(Reason::InsufficientScope, message)
}
