//! Previews: the right to open one port of one sandbox, held by a link or by everyone.
//!
//! Each visit reads the registry, so a preview begins and ends on all of a cluster's nodes at once.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use towline_shared::api::previews::{NewPreview, Preview};
use towline_shared::{ApiError, InstanceId, Reason, Secret};

use crate::auth::{Caller, Tokens};
use crate::ownership::{self, not_found};
use crate::preview_url::{PreviewUrl, Site};
use crate::registry::{self, EVERY_PORT, MAX_PREVIEWS, PreviewRecord, Registry};
use crate::settings::previews::Settings;

/// The query parameter of a link that holds its secret.
pub(crate) const SECRET_PARAMETER: &str = "towline_preview";

const DEFAULT_TTL: Duration = Duration::from_secs(24 * 3600);

const CENTURY: Duration = Duration::from_secs(36_500 * 24 * 3600);

/// How often previews with open streams are looked up, in case another node has deleted them.
const RECHECK: Duration = Duration::from_secs(2);

/// The registry's connections that visitors, who may be anyone, can occupy.
const LOOKUPS: usize = 2;
const LOOKUP_WAIT: Duration = Duration::from_secs(10);

/// The rows that a lookup reads, unless all of those have ended.
const FEW: i64 = 8;

pub(crate) struct Previews {
    registry: Registry,
    tokens: Arc<Tokens>,
    url: Option<PreviewUrl>,
    allows_public: bool,
    lookups: Semaphore,
    /// By the preview's ID. All of a preview's open streams share one caller.
    visitors: Mutex<HashMap<String, Weak<Caller>>>,
}

/// A visit that a preview lets in.
pub(crate) struct Visit {
    pub(crate) preview: PreviewRecord,
    pub(crate) caller: Arc<Caller>,
}

impl Visit {
    pub(crate) fn is_private(&self) -> bool {
        self.preview.secret_hash.is_some()
    }
}

impl Previews {
    /// `api_port` is where the API listens.
    pub(crate) fn new(
        registry: Registry,
        tokens: Arc<Tokens>,
        settings: &Settings,
        api_port: u16,
    ) -> Self {
        let url = settings.preview_url.clone();
        Self {
            registry,
            tokens,
            url: url.map(|url| url.on_listener(api_port)),
            allows_public: !settings.no_public_previews,
            lookups: Semaphore::new(LOOKUPS),
            visitors: Mutex::default(),
        }
    }

    pub(crate) fn url(&self) -> Option<&PreviewUrl> {
        self.url.as_ref()
    }

    pub(crate) async fn create(
        &self,
        caller: &Caller,
        instance: InstanceId,
        asked: NewPreview,
    ) -> Result<Preview, ApiError> {
        ownership::record(&self.registry, caller, instance).await?;
        let ttl = asked.ttl.map_or(DEFAULT_TTL, |ttl| ttl.0);
        let secret = (asked.public != Some(true)).then(Secret::random);
        self.insert(caller, (instance, asked.port.get()), ttl, secret)
            .await
    }

    /// Makes all of an instance's ports public for as long as it exists, unless they are already.
    pub(crate) async fn publish(
        &self,
        caller: &Caller,
        instance: InstanceId,
    ) -> Result<(), ApiError> {
        let known = self.list(caller, instance).await?;
        if !known.iter().any(|preview| preview.port == EVERY_PORT) {
            self.insert(caller, (instance, EVERY_PORT), CENTURY, None)
                .await?;
        }
        Ok(())
    }

    /// Refuses if there can be no public preview.
    pub(crate) fn check_public(&self) -> Result<(), ApiError> {
        self.required_url()?;
        if !self.allows_public {
            let message = "this frontend has no_public_previews set; make a private preview";
            return Err(ApiError::new(Reason::PublicForbidden, message));
        }
        Ok(())
    }

    async fn insert(
        &self,
        caller: &Caller,
        (instance, port): (InstanceId, u16),
        ttl: Duration,
        secret: Option<Secret>,
    ) -> Result<Preview, ApiError> {
        let url = self.required_url()?;
        if secret.is_none() {
            self.check_public()?;
        }
        let now = registry::as_stored(Timestamp::now());
        let record = PreviewRecord {
            id: uuid::Uuid::new_v4().to_string(),
            instance,
            port,
            secret_hash: secret.as_ref().map(hash),
            created_at: now,
            expires_at: registry::as_stored(now + ttl),
            maker: self.tokens.maker(caller)?,
        };
        if !self.registry.insert_preview(&record).await? {
            return Err(not_found(instance));
        }
        // Its token may have been revoked meanwhile, by a request that found no row to delete.
        self.tokens.refresh().await?;
        if let Err(revoked) = self.tokens.maker(caller) {
            self.registry.delete_preview(instance, &record.id).await?;
            return Err(revoked);
        }
        let mut preview = describe(url, record);
        if let Some(secret) = secret {
            preview.url += &format!("?{SECRET_PARAMETER}={}", secret.expose());
        }
        Ok(preview)
    }

    /// Those that still let visitors in.
    pub(crate) async fn list(
        &self,
        caller: &Caller,
        instance: InstanceId,
    ) -> Result<Vec<Preview>, ApiError> {
        ownership::record(&self.registry, caller, instance).await?;
        let Some(url) = &self.url else {
            return Ok(Vec::new());
        };
        let records = self.registry.previews(instance).await?.into_iter();
        let good = records.filter(|record| self.visitor(record).is_some());
        Ok(good.map(|record| describe(url, record)).collect())
    }

    pub(crate) async fn delete(
        &self,
        caller: &Caller,
        instance: InstanceId,
        id: &str,
    ) -> Result<(), ApiError> {
        ownership::record(&self.registry, caller, instance).await?;
        let id = id.to_ascii_lowercase();
        if !self.registry.delete_preview(instance, &id).await? {
            let message = format!("the instance has no preview {id}");
            return Err(ApiError::new(Reason::PreviewNotFound, message));
        }
        self.end_streams(&id);
        Ok(())
    }

    /// The ways in for a visitor who has `secrets`: by those, and then by public previews.
    pub(crate) async fn admit(
        &self,
        site: Site,
        secrets: &[Secret],
    ) -> Result<Vec<Visit>, ApiError> {
        let busy = "the registry is too busy to look this preview up";
        let lookup = timeout(LOOKUP_WAIT, self.lookups.acquire()).await;
        let _lookup = lookup.map_err(|_| ApiError::new(Reason::RegistryUnavailable, busy))?;
        let hashes = std::array::from_fn(|at| secrets.get(at).map(hash).unwrap_or_default());
        let find = |limit| {
            self.registry
                .previews_open_to(site.instance, site.port, &hashes, limit)
        };
        let mut found = find(FEW).await?;
        let is_good = |preview| self.visitor(preview).is_some();
        if found.len() as i64 == FEW && !found.iter().any(is_good) {
            found = find(MAX_PREVIEWS).await?;
        }
        let visits = found.into_iter().filter_map(|preview| self.visit(preview));
        Ok(visits.take(FEW as usize).collect())
    }

    /// Ends the streams of previews that were deleted elsewhere.
    pub(crate) async fn upkeep(&self) -> Infallible {
        loop {
            sleep(RECHECK).await;
            let open: Vec<_> = {
                let mut visitors = self.visitors.lock();
                visitors.retain(|_, caller| caller.strong_count() > 0);
                visitors.keys().cloned().collect()
            };
            // The registry logs its failure, and streams go on until it is back.
            let deleted = self.registry.deleted_previews(&open).await;
            for id in deleted.unwrap_or_default() {
                self.end_streams(&id);
            }
        }
    }

    fn visit(&self, preview: PreviewRecord) -> Option<Visit> {
        let fresh = Arc::new(self.visitor(&preview)?);
        let mut visitors = self.visitors.lock();
        let known = visitors.entry(preview.id.clone()).or_default();
        let caller = known.upgrade().unwrap_or(fresh);
        *known = Arc::downgrade(&caller);
        Some(Visit { preview, caller })
    }

    /// `None` if the preview lets no one in any more.
    fn visitor(&self, preview: &PreviewRecord) -> Option<Caller> {
        let is_allowed = self.allows_public || preview.secret_hash.is_some();
        self.tokens.visitor(preview).filter(|_| is_allowed)
    }

    fn end_streams(&self, id: &str) {
        if let Some(caller) = self.visitors.lock().get(id).and_then(Weak::upgrade) {
            caller.dismiss();
        }
    }

    fn required_url(&self) -> Result<&PreviewUrl, ApiError> {
        let message = "this frontend serves no previews, since its preview_url is not set";
        self.url()
            .ok_or_else(|| ApiError::new(Reason::NoPreviews, message))
    }
}

fn hash(secret: &Secret) -> String {
    secret.fingerprint().to_string()
}

fn describe(url: &PreviewUrl, record: PreviewRecord) -> Preview {
    let PreviewRecord { instance, port, .. } = record;
    Preview {
        preview_id: record.id,
        url: url.origin(Site { instance, port }) + "/",
        port,
        public: record.secret_hash.is_none(),
        created_at: record.created_at,
        expires_at: record.expires_at,
    }
}
