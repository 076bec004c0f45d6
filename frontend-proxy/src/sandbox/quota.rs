//! The streams that each tenant has open, on all of its instances together.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use towline_shared::{ApiError, Reason};

use super::Sandboxes;
use crate::auth::Caller;

/// Only tenants with an open stream have an entry.
#[derive(Clone, Default)]
pub(super) struct OpenStreams(Arc<Mutex<HashMap<Arc<str>, u32>>>);

/// One stream's place in its tenant's quota, until it is dropped.
pub(crate) struct Slot {
    open: OpenStreams,
    tenant: Arc<str>,
}

impl Sandboxes {
    /// `None` where there is no quota, and so nothing to count.
    pub(crate) fn slot(&self, caller: &Caller) -> Result<Option<Slot>, ApiError> {
        let Some(quota) = self.limits.max_tenant_streams else {
            return Ok(None);
        };
        let (open, tenant) = (&self.open_streams, Arc::<str>::from(&*caller.tenant));
        let mut counts = open.0.lock();
        let count = counts.entry(tenant.clone()).or_default();
        if *count >= quota {
            drop(counts);
            return Err(ApiError::new(
                Reason::StreamQuota,
                format!("the tenant has all of its {quota} streams open; the request did not run"),
            ));
        }
        *count += 1;
        let open = open.clone();
        Ok(Some(Slot { open, tenant }))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut counts = self.open.0.lock();
        match counts.get_mut(&self.tenant) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(counts.remove(&self.tenant)),
        }
    }
}
