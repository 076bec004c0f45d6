//! The parts of a request that several routes read alike.

use axum::extract::{FromRequestParts, Path};
use http::request::Parts;
use towline_shared::api::Query;
use towline_shared::api::header::IDEMPOTENCY_KEY;
use towline_shared::{ApiError, Fingerprint};

use crate::users::User;

/// The one variable segment of a route's path, decoded.
pub(crate) struct Segment(pub(crate) String);

/// A digest of the `Idempotency-Key`, if there is one.
pub(crate) struct IdempotencyKey(pub(crate) Option<Fingerprint>);

impl<S: Send + Sync> FromRequestParts<S> for Segment {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let segment = Path::from_request_parts(request, state).await;
        segment
            .map(|Path(text)| Self(text))
            .map_err(|cause| ApiError::invalid_parameter(cause.body_text()))
    }
}

/// The query's `user`, or else the default.
impl<S: Sync> FromRequestParts<S> for User {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Self::resolve(Query::named(&request.uri, &["user"])?.get("user")).await
    }
}

impl<S: Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        let key = request
            .headers
            .get(IDEMPOTENCY_KEY)
            .filter(|key| !key.is_empty());
        Ok(Self(key.map(|key| Fingerprint::of(key.as_bytes()))))
    }
}
