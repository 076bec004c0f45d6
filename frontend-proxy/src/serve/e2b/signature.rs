//! Signed URLs, which a client makes from its access token to let others read or write one file.

use jiff::Timestamp;
use towline_shared::{ApiError, Fingerprint, Query, Reason, Secret};

/// Of the path and the user together, which are hashed once for each pass. It is `PATH_MAX`.
const MAX_SIGNED: usize = 4096;

pub(super) struct Signature {
    /// What was hashed before the token, and after it.
    around: (String, String),
    /// The digest of the signature, so that the time of a comparison tells nothing of the right one.
    digest: Fingerprint,
}

impl Signature {
    /// `operation` is `read` or `write`.
    pub(super) fn of(query: &Query, operation: &str) -> Result<Option<Self>, ApiError> {
        let Some(given) = query.get("signature") else {
            return Ok(None);
        };
        let expiry = query.parse::<i64>("signature_expiration")?;
        if expiry.is_some_and(|end| end < Timestamp::now().as_second()) {
            let message = "signature is already expired";
            return Err(ApiError::new(Reason::InvalidSignature, message));
        }
        let [path, user] = ["path", "username"].map(|name| query.get(name).unwrap_or_default());
        if path.len() + user.len() > MAX_SIGNED || user.contains(':') {
            return Err(ApiError::invalid_parameter(format!(
                "a signed URL's path and username may have {MAX_SIGNED} bytes, and the username no colon"
            )));
        }
        let after = expiry.map(|end| format!(":{end}")).unwrap_or_default();
        // Into the alphabet of fingerprints. A plus that was left unescaped has become a space.
        let given = given.replace(['+', ' '], "-").replace('/', "_");
        Ok(Some(Self {
            around: (format!("{path}:{operation}:{user}:"), after),
            digest: Fingerprint::of(given.as_bytes()),
        }))
    }

    pub(super) fn is_by(&self, token: &Secret) -> bool {
        let signed = [&*self.around.0, token.expose(), &self.around.1].concat();
        let right = format!("v1_{}", Fingerprint::of(signed.as_bytes()));
        Fingerprint::of(right.as_bytes()) == self.digest
    }
}
