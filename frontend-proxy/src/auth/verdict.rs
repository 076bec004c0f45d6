//! Why a token is not accepted.

use jsonwebtoken::errors::{Error, ErrorKind};
use towline_shared::{ApiError, Reason};

pub(super) const FOREIGN: &str =
    "this frontend did not sign it, or its key was retired; was it made with the same --state-dir?";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Refusal {
    /// Reading the keys again may change this verdict.
    UnknownKey(Issuer),
    /// The keys could not be read.
    KeysUnavailable,
    Invalid(&'static str),
    Expired,
    Revoked,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Issuer {
    Frontend,
    Provider,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Invalid(match error.kind() {
            ErrorKind::ExpiredSignature => return Self::Expired,
            ErrorKind::InvalidSignature | ErrorKind::InvalidAlgorithm => {
                "its signature does not match its key"
            }
            ErrorKind::ImmatureSignature => "it is not valid yet",
            ErrorKind::InvalidAudience => "its aud is not this frontend's idp_audience",
            ErrorKind::MissingRequiredClaim(claim) if claim == "aud" => "it has no aud",
            _ => "it is not a whole JWT with the claims sub and exp",
        })
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let cause = match refusal {
            Refusal::Expired => {
                return ApiError::new(Reason::TokenExpired, "the token has expired");
            }
            Refusal::Revoked => {
                return ApiError::new(Reason::TokenRevoked, "the token was revoked");
            }
            Refusal::KeysUnavailable => {
                let message = "the token's key is not known, and the keys cannot be read now; the frontend's log has the cause";
                return Self::new(Reason::KeysUnavailable, message);
            }
            Refusal::UnknownKey(Issuer::Frontend) => FOREIGN,
            Refusal::UnknownKey(Issuer::Provider) => "the identity provider does not list its key",
            Refusal::Invalid(cause) => cause,
        };
        ApiError::new(Reason::InvalidToken, format!("invalid token: {cause}"))
    }
}
