//! The cookie that holds a link's secret, and keeping it from the app.

use http::HeaderMap;
use http::header::{COOKIE, SET_COOKIE};
use jiff::Timestamp;
use towline_shared::Secret;

use super::Address;
use crate::registry::MAX_SECRETS;
use crate::serve::proxy::headers::{join, parts, rewrite};

const PLAIN: &str = "towline_preview";

/// No other host can set a cookie of this name for this one. Browsers take it only under TLS.
const FOR_HOST: &str = "__Host-towline_preview";

/// The value of `Set-Cookie`.
pub(super) fn set(address: &Address, secret: &Secret, until: Timestamp, is_framed: bool) -> String {
    let seconds = until.as_second() - Timestamp::now().as_second() + 1;
    let reach = match (is_framed, address.url.is_https) {
        // Kept apart for each site that frames it, which is the only kind that browsers let a frame have.
        (true, _) => "SameSite=None; Secure; Partitioned",
        (false, true) => "SameSite=Lax; Secure",
        (false, false) => "SameSite=Lax",
    };
    let (name, secret) = (name(address), secret.expose());
    format!("{name}={secret}; Path=/; Max-Age={seconds}; HttpOnly; {reach}")
}

/// The newest first. A browser can have one for windows and one for frames, and without TLS other
/// hosts can add more.
pub(super) fn secrets(request: &HeaderMap, address: &Address) -> Vec<Secret> {
    let lines = request.get_all(COOKIE).into_iter();
    let cookies = lines.flat_map(|line| parts(line.as_bytes()));
    let values = cookies.filter_map(|cookie| {
        let value = cookie.strip_prefix(name(address).as_bytes())?;
        str::from_utf8(value.strip_prefix(b"=")?).ok()
    });
    let values: Vec<_> = values.collect();
    let newest = values.into_iter().rev().take(MAX_SECRETS);
    newest.map(Secret::new).collect()
}

pub(super) fn hide_from_app(request: &mut HeaderMap) {
    rewrite(request, COOKIE, |line| {
        join(parts(line).filter(|cookie| !is_named(cookie, &[PLAIN, FOR_HOST])))
    });
}

/// An app's cookies stay on its own host, and none replaces the preview's.
pub(super) fn confine(answer: &mut HeaderMap) {
    rewrite(answer, SET_COOKIE, |line| {
        let mut attributes = parts(line);
        let cookie = attributes.next();
        let cookie = cookie.filter(|cookie| !is_named(cookie, &[PLAIN, FOR_HOST]))?;
        let attributes = attributes.filter(|attribute| !is_named(attribute, &["domain"]));
        join([cookie].into_iter().chain(attributes))
    });
}

fn name(address: &Address) -> &'static str {
    if address.url.is_https {
        FOR_HOST
    } else {
        PLAIN
    }
}

fn is_named(pair: &[u8], names: &[&str]) -> bool {
    let name = pair.split(|&byte| byte == b'=').next().unwrap_or_default();
    let is = |known: &&str| name.trim_ascii().eq_ignore_ascii_case(known.as_bytes());
    names.iter().any(is)
}
