//! What a caller is told when the database fails, or says nothing.

use std::io;
use std::time::Duration;

use futures_util::future::{FutureExt, Map};
use tokio::time::error::Elapsed;
use tokio::time::{Timeout, timeout};
use towline_shared::{ApiError, Reason};

/// A database that froze, or whose network did, would otherwise hold a query for good.
const TIMEOUT: Duration = Duration::from_secs(10);

/// PostgreSQL's code for text with a NUL in it.
const UNSTORABLE_TEXT: &str = "22021";

type Timed<F, T, E> = Map<Timeout<F>, fn(Result<sqlx::Result<T>, Elapsed>) -> Result<T, E>>;

pub(super) trait Pending<T>: Future<Output = sqlx::Result<T>> + Sized {
    fn in_time(self) -> Timed<Self, T, sqlx::Error> {
        timeout(TIMEOUT, self).map(or_late as fn(_) -> _)
    }

    fn answered(self) -> Timed<Self, T, ApiError> {
        let explain: fn(_) -> _ = |result| or_late(result).map_err(unavailable);
        timeout(TIMEOUT, self).map(explain)
    }
}

impl<T, F: Future<Output = sqlx::Result<T>>> Pending<T> for F {}

fn or_late<T>(result: Result<sqlx::Result<T>, Elapsed>) -> sqlx::Result<T> {
    result.map_err(io::Error::from)?
}

/// The cause goes to the log only: it can name the database's host and tables.
pub(super) fn unavailable(error: sqlx::Error) -> ApiError {
    let code = error.as_database_error().and_then(|error| error.code());
    if code.as_deref() == Some(UNSTORABLE_TEXT) {
        return ApiError::invalid_field("a value holds a NUL character");
    }
    tracing::error!(%error, "the registry failed");
    let message = "the frontend's registry is unavailable; its log has the cause";
    ApiError::new(Reason::RegistryUnavailable, message)
}
