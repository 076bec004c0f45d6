//! Signed URLs, for `fuzz/`.

use towline_shared::{Fingerprint, Query, Secret};

use super::signature::Signature;

/// In the query, `SIGNED` stands for a signature to read `/a:b` as `u`. It opens nothing else.
pub fn signed_url(query: &str) {
    let signed = Fingerprint::of(b"/a:b:read:u:token:99999999999");
    let uri = format!("/?{}", query.replace("SIGNED", &format!("v1_{signed}")));
    let Some(query) = uri.parse().ok().and_then(|uri| Query::of(&uri).ok()) else {
        return;
    };
    for operation in ["read", "write"] {
        if let Ok(Some(signature)) = Signature::of(&query, operation)
            && signature.is_by(&Secret::new("token"))
        {
            let [path, user] = ["path", "username"].map(|name| query.get(name));
            assert_eq!((path, operation, user), (Some("/a:b"), "read", Some("u")));
            assert!(query.get("signature_expiration").is_some());
        }
    }
}
