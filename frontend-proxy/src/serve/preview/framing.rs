//! Which pages may show a private preview in a frame.

use http::header::{CONTENT_SECURITY_POLICY, X_FRAME_OPTIONS};
use http::{HeaderMap, HeaderValue};
use towline_shared::ApiError;

use crate::cors::Origin;
use crate::serve::proxy::headers::{join, parts, rewrite};

const DIRECTIVE: &str = "frame-ancestors";

/// The operator's list replaces the app's own rule, which was written for another address.
pub(super) fn allow_only(answer: &mut HeaderMap, origins: &[Origin]) -> Result<(), ApiError> {
    if !origins.is_empty() {
        answer.remove(X_FRAME_OPTIONS);
        rewrite(answer, CONTENT_SECURITY_POLICY, |line| {
            let policies = line.split(|&byte| byte == b',');
            let policies = policies.filter_map(|policy| join(parts(policy).filter(is_other)));
            Some(policies.collect::<Vec<_>>().join(&b", "[..])).filter(|line| !line.is_empty())
        });
    }
    let mut policy = format!("{DIRECTIVE} 'self'");
    policy.extend(origins.iter().flat_map(|origin| [" ", origin.as_str()]));
    let policy = HeaderValue::try_from(policy).map_err(ApiError::internal)?;
    answer.append(CONTENT_SECURITY_POLICY, policy);
    Ok(())
}

fn is_other(directive: &&[u8]) -> bool {
    let name = directive.split(u8::is_ascii_whitespace).next();
    !name.is_some_and(|name| name.eq_ignore_ascii_case(DIRECTIVE.as_bytes()))
}
