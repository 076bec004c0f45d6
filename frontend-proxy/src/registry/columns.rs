//! Columns that are stored as plain text or numbers, which every database has.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::any::AnyRow;
use sqlx::{Error, Result, Row, ValueRef};
use towline_shared::InstanceId;

pub(super) fn id(row: &AnyRow, name: &str) -> Result<InstanceId> {
    row.try_get::<&str, _>(name)?.parse().map_err(Error::decode)
}

pub(super) fn time(row: &AnyRow, name: &str) -> Result<Timestamp> {
    Timestamp::from_microsecond(row.try_get(name)?).map_err(Error::decode)
}

/// `time` as it will read back, so that an answer does not change once it has been written.
pub(crate) fn as_stored(time: Timestamp) -> Timestamp {
    Timestamp::from_microsecond(time.as_microsecond()).unwrap_or(time)
}

pub(super) fn duration(row: &AnyRow, name: &str) -> Result<Duration> {
    let microseconds = row.try_get::<i64, _>(name)?.try_into();
    microseconds
        .map(Duration::from_micros)
        .map_err(Error::decode)
}

pub(super) fn microseconds(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

pub(super) fn json<T: DeserializeOwned>(row: &AnyRow, name: &str) -> Result<T> {
    serde_json::from_str(row.try_get(name)?).map_err(Error::decode)
}

pub(super) fn as_json(value: &impl Serialize) -> String {
    serde_json::json!(value).to_string()
}

pub(super) fn optional<T>(
    row: &AnyRow,
    name: &str,
    read: fn(&AnyRow, &str) -> Result<T>,
) -> Result<Option<T>> {
    (!row.try_get_raw(name)?.is_null())
        .then(|| read(row, name))
        .transpose()
}
