//! A caller whose credential has been checked.

use std::time::{Duration, UNIX_EPOCH};

use http::StatusCode;
use towline_shared::{ApiError, InstanceId};

use super::{Scope, Scopes};

#[derive(Debug)]
pub(crate) struct Caller {
    pub(crate) tenant: String,
    /// The token's `jti`, for the audit line.
    pub(crate) token_id: Option<String>,
    pub(super) is_operator: bool,
    pub(super) confined_to: Option<InstanceId>,
    pub(super) scopes: Scopes,
    /// In seconds since 1970.
    pub(super) expires: u64,
}

/// What a route asks of its caller.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Access {
    AnyToken,
    Operator,
    Scope(Scope),
    /// Every scope, on every instance of the tenant.
    Full,
}

impl Caller {
    /// Everyone, where tokens are turned off.
    pub(super) fn unchecked() -> Self {
        Self {
            tenant: "default".to_owned(),
            token_id: None,
            is_operator: true,
            confined_to: None,
            scopes: Scopes::ALL,
            expires: u64::MAX,
        }
    }

    /// The frontend itself, for what it asks of a container that it launched.
    pub(crate) fn frontend() -> Self {
        Self::unchecked()
    }

    /// The holder of a registered SSH key.
    pub(crate) fn of_key(tenant: String, is_operator: bool) -> Self {
        Self {
            tenant,
            is_operator,
            ..Self::unchecked()
        }
    }

    /// Whether this is the operator by a token, and not merely because tokens are turned off.
    pub(crate) fn is_proven_operator(&self) -> bool {
        self.is_operator && self.tenant == super::token::OPERATOR
    }

    pub(crate) fn require(&self, access: Access) -> Result<(), ApiError> {
        let message = match access {
            Access::Scope(Scope::Instances) if self.confined_to.is_some() => {
                "a token confined to one instance cannot manage instances".to_owned()
            }
            Access::Scope(scope) if !self.scopes.contains(scope) => {
                format!("the token lacks the scope {}", scope.name())
            }
            Access::Full if self.confined_to.is_some() || self.scopes != Scopes::ALL => {
                "this needs a token that has every scope and is not confined".to_owned()
            }
            Access::Operator if !self.is_operator || self.confined_to.is_some() => {
                "this needs a token of the operator, tenant 0, that is not confined".to_owned()
            }
            Access::Operator | Access::Scope(_) | Access::AnyToken | Access::Full => return Ok(()),
        };
        Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "insufficient_scope",
            message,
        ))
    }

    /// Whether this caller may know that the instance exists.
    pub(crate) fn reaches(&self, instance: InstanceId, tenant: &str) -> bool {
        self.only_tenant().is_none_or(|own| own == tenant)
            && self.confined_to.is_none_or(|only| only == instance)
    }

    /// Returns when the token is no longer good. Streams that have no end of their own end then.
    pub(crate) async fn lapsed(&self) {
        // In steps, since the wall clock can jump and timers do not follow it.
        const STEP: Duration = Duration::from_secs(60);
        let expiry = Duration::from_secs(self.expires);
        while let Some(left) = expiry.checked_sub(UNIX_EPOCH.elapsed().unwrap_or_default()) {
            tokio::time::sleep(left.min(STEP)).await;
        }
    }

    /// `None` for the operator.
    pub(crate) fn only_tenant(&self) -> Option<&str> {
        (!self.is_operator).then_some(&self.tenant)
    }
}
