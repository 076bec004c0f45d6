//! Which instances exist for a caller. Another tenant's looks the same as one that never existed.

use towline_shared::{ApiError, InstanceId, Reason};

use crate::auth::Caller;
use crate::registry::{Record, Registry};

pub(crate) async fn record(
    registry: &Registry,
    caller: &Caller,
    id: InstanceId,
) -> Result<Record, ApiError> {
    let record = registry.get(id).await?;
    let record = record.filter(|record| exists_for(caller, record));
    record.ok_or_else(|| not_found(id))
}

pub(crate) fn exists_for(caller: &Caller, record: &Record) -> bool {
    match &record.launch {
        Some(life) if life.is_unclaimed => caller.is_frontend(),
        _ => caller.reaches(record.instance_id, &record.tenant),
    }
}

/// The same for an instance that is unknown, deleted or someone else's.
pub(crate) fn not_found(id: impl std::fmt::Display) -> ApiError {
    let message = format!("instance not found: {id}");
    ApiError::new(Reason::InstanceNotFound, message)
}

pub(crate) fn ambiguous(name: &str) -> ApiError {
    let message = format!("several instances are named {name}; give the ID of one");
    ApiError::new(Reason::AmbiguousName, message)
}
