//! A caller whose credential has been checked.

use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::OptionFuture;
use http::Uri;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio_util::sync::CancellationToken;
use towline_shared::api::{Access, Scope, Scopes};
use towline_shared::{ApiError, InstanceId, Query};

use super::claims::{Claims, OPERATOR};
use super::credential::query_without_token;
use super::forbidden;
use super::pass::PassClaims;
use super::trust::TokenLineage;
use crate::registry::PreviewRecord;

const ONLY_A_LINK: &str = "the token is a link, and can only download its one file";

pub(crate) struct Caller {
    pub(crate) tenant: String,
    /// The token's `jti`, for the audit line.
    pub(crate) token_id: Option<String>,
    pub(super) is_operator: bool,
    is_frontend: bool,
    pub(super) confined_to: Option<InstanceId>,
    pub(super) scopes: Scopes,
    /// In seconds since 1970.
    pub(super) expires: u64,
    /// For a link, the one file that it downloads.
    only_file: Option<String>,
    /// `None` without a token.
    pub(super) lineage: Option<TokenLineage>,
    /// For a preview's visitors: cancelled when it is deleted.
    dismissal: Option<CancellationToken>,
}

impl Caller {
    /// Everyone, where tokens are turned off.
    pub(super) fn unchecked() -> Self {
        Self {
            tenant: "default".to_owned(),
            token_id: None,
            is_operator: true,
            is_frontend: false,
            confined_to: None,
            scopes: Scopes::ALL,
            expires: u64::MAX,
            only_file: None,
            lineage: None,
            dismissal: None,
        }
    }

    pub(super) fn of_token(claims: Claims, lineage: TokenLineage) -> Self {
        Self {
            is_operator: claims.sub == OPERATOR,
            is_frontend: false,
            tenant: claims.sub,
            token_id: claims.jti,
            confined_to: claims.instance,
            scopes: claims
                .scope
                .as_deref()
                .map_or(Scopes::ALL, Scopes::from_claim),
            expires: claims.exp,
            only_file: claims.path,
            lineage: Some(lineage),
            dismissal: None,
        }
    }

    /// Whoever a preview lets in. Its maker's right to the instance was checked when it was made.
    pub(super) fn of_preview(preview: &PreviewRecord, lineage: Option<TokenLineage>) -> Self {
        Self {
            tenant: preview.maker.tenant.clone(),
            token_id: preview.maker.token_ids.last().cloned(),
            confined_to: Some(preview.instance),
            scopes: Scopes::default(),
            expires: preview.expires_at.as_second().unsigned_abs() + 1,
            lineage,
            dismissal: Some(CancellationToken::new()),
            ..Self::unchecked()
        }
    }

    /// The holder of a pass. Its token's right to the instance was checked when it was given out.
    pub(super) fn of_pass(claims: &PassClaims, lineage: Option<TokenLineage>) -> Self {
        Self {
            tenant: claims.sub.clone(),
            token_id: lineage.as_ref().and_then(|it| it.ids.last().cloned()),
            confined_to: Some(claims.instance),
            scopes: Scopes::from_claim(&claims.scope),
            expires: claims.exp,
            lineage,
            ..Self::unchecked()
        }
    }

    /// The frontend itself, for what it asks of a container that it launched.
    pub(crate) fn frontend() -> Self {
        Self {
            is_frontend: true,
            ..Self::unchecked()
        }
    }

    /// A sandbox, for what its own programs ask of the gateway.
    pub(crate) fn of_sandbox(tenant: String, instance: InstanceId) -> Self {
        Self {
            confined_to: Some(instance),
            scopes: Scopes::default(),
            ..Self::of_key(tenant, false)
        }
    }

    pub(crate) fn is_frontend(&self) -> bool {
        self.is_frontend
    }

    pub(crate) fn confined_to(&self) -> Option<InstanceId> {
        self.confined_to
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
        self.is_operator && self.tenant == OPERATOR
    }

    pub(crate) fn require(&self, access: Access) -> Result<(), ApiError> {
        let message = match access {
            Access::Download if self.only_file.is_some() => return Ok(()),
            Access::Download => return self.require(Access::Scope(Scope::FilesRead)),
            Access::Edit => {
                self.require(Access::Scope(Scope::FilesRead))?;
                return self.require(Access::Scope(Scope::FilesWrite));
            }
            _ if self.only_file.is_some() => ONLY_A_LINK.to_owned(),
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
        Err(forbidden(message))
    }

    /// The query string as the executor's own routes may see it. A link's is written afresh, so
    /// that nothing depends on the executor reading a query as the frontend does.
    pub(crate) fn query_for_sandbox(&self, uri: &Uri) -> Result<String, ApiError> {
        let Some(file) = &self.only_file else {
            return Ok(query_without_token(uri));
        };
        let query = Query::named(uri, &["path", "user"])?;
        if query.all("path").any(|path| path != file) || query.get("user").is_some() {
            return Err(forbidden(ONLY_A_LINK));
        }
        Ok(format!(
            "path={}",
            utf8_percent_encode(file, NON_ALPHANUMERIC)
        ))
    }

    /// Whether this caller may know that the instance exists.
    pub(crate) fn reaches(&self, instance: InstanceId, tenant: &str) -> bool {
        self.acts_for(tenant) && self.confined_to.is_none_or(|only| only == instance)
    }

    /// Whether it is that tenant, or the operator.
    pub(crate) fn acts_for(&self, tenant: &str) -> bool {
        self.only_tenant().is_none_or(|own| own == tenant)
    }

    /// Returns when the token is no longer good. Streams that have no end of their own end then.
    pub(crate) async fn lapsed(&self) {
        let withdrawn = self.lineage.as_ref().map(|it| it.withdrawn(&self.tenant));
        let dismissed = self.dismissal.as_ref().map(CancellationToken::cancelled);
        tokio::select! {
            () = self.expired() => {}
            Some(()) = OptionFuture::from(withdrawn) => {}
            Some(()) = OptionFuture::from(dismissed) => {}
        }
    }

    /// Ends the streams of a preview's visitors.
    pub(crate) fn dismiss(&self) {
        self.dismissal.iter().for_each(CancellationToken::cancel);
    }

    async fn expired(&self) {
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
