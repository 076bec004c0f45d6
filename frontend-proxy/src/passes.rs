//! Giving out a sandbox's passes, and finding the one that signed a URL.
//!
//! Such a URL names no sandbox and comes from anyone, so finding it takes a hash for every pass in
//! the registry. Those searches are rationed. The passes in recent use are tried first and for free,
//! so that a flood of bad URLs does not shut them out.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use towline_shared::api::{Scope, Scopes};
use towline_shared::{ApiError, InstanceId, Reason, Secret};

use crate::auth::{Caller, Pass, Tokens};
use crate::ownership::not_found;
use crate::registry::Registry;

/// The time that each search uses up of the node's allowance.
const SEARCH_COST: Duration = Duration::from_millis(200);

/// How much of the allowance can be used at once.
const BURST: Duration = Duration::from_secs(4);

const MAX_RECENT: usize = 64;

pub(crate) struct Passes {
    registry: Registry,
    tokens: Arc<Tokens>,
    /// The latest first.
    recent: Mutex<VecDeque<Secret>>,
    /// The time up to which the allowance has been used.
    used_until: Mutex<Instant>,
    searching: Arc<Semaphore>,
}

pub(crate) struct Issued {
    /// For commands, files and ports.
    pub(crate) access: Secret,
    /// For ports alone.
    pub(crate) traffic: Secret,
}

impl Passes {
    pub(crate) fn new(registry: Registry, tokens: Arc<Tokens>) -> Self {
        Self {
            registry,
            tokens,
            recent: Mutex::default(),
            used_until: Mutex::new(Instant::now()),
            searching: Arc::new(Semaphore::new(1)),
        }
    }

    /// The caller must be known to reach `instance`.
    pub(crate) async fn issue(
        &self,
        caller: &Caller,
        instance: InstanceId,
        template: &str,
    ) -> Result<Issued, ApiError> {
        let make = |most| {
            let unsigned = self
                .tokens
                .unsigned_pass(caller, (instance, template), most)?;
            let retired = || ApiError::new(Reason::TokenRevoked, "the token's key was retired");
            let signed = self.tokens.sign_pass(&unsigned).ok_or_else(retired)?;
            Ok::<_, ApiError>((unsigned, signed))
        };
        let (_, traffic) = make(Scopes::default().with(Scope::Ports))?;
        let (unsigned, access) = make(Scopes::ALL)?;
        if !self.registry.keep_pass(instance, &unsigned).await? {
            return Err(not_found(instance));
        }
        self.remember(&access);
        Ok(Issued { access, traffic })
    }

    pub(crate) async fn check(&self, text: &str) -> Result<Pass, ApiError> {
        self.tokens.check_pass(text).await
    }

    /// The access pass for which `has_signed` holds.
    pub(crate) async fn find(
        &self,
        has_signed: impl Fn(&Secret) -> bool + Send + 'static,
    ) -> Result<Pass, ApiError> {
        let recent = self.recent.lock().clone();
        let found = recent.into_iter().find(&has_signed);
        let found = match found {
            Some(found) => Some(found),
            None => self.search(has_signed).await?,
        };
        let message = "invalid signature: no sandbox's access token made it";
        let found = found.ok_or_else(|| ApiError::new(Reason::InvalidSignature, message))?;
        self.remember(&found);
        self.check(found.expose()).await
    }

    async fn search(
        &self,
        has_signed: impl Fn(&Secret) -> bool + Send + 'static,
    ) -> Result<Option<Secret>, ApiError> {
        self.use_allowance()?;
        let turn = timeout(BURST, self.searching.clone().acquire_owned()).await;
        let turn = turn.map_err(|_| too_many())?;
        let (all, tokens) = (self.registry.passes().await?, self.tokens.clone());
        let search = move || {
            let _turn = turn;
            let mut signed = all.iter().filter_map(|it| tokens.sign_pass(it));
            signed.find(has_signed)
        };
        Ok(tokio::task::spawn_blocking(search).await?)
    }

    fn use_allowance(&self) -> Result<(), ApiError> {
        let (now, mut used_until) = (Instant::now(), self.used_until.lock());
        if *used_until > now + BURST {
            return Err(too_many());
        }
        *used_until = now.max(*used_until) + SEARCH_COST;
        Ok(())
    }

    fn remember(&self, pass: &Secret) {
        let mut recent = self.recent.lock();
        recent.retain(|known| known != pass);
        recent.push_front(pass.clone());
        recent.truncate(MAX_RECENT);
    }
}

fn too_many() -> ApiError {
    let message = "too many signed URLs are being looked up; try again shortly";
    ApiError::new(Reason::TooManyLookups, message)
}
