//! The console's files, which `build.rs` has bundled. They need no token: all that the page shows
//! comes from the API.

use axum::response::{IntoResponse, Redirect, Response};
use http::header::{
    ACCEPT_ENCODING, ALLOW, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_SECURITY_POLICY, CONTENT_TYPE,
    HeaderName, REFERRER_POLICY, VARY, X_CONTENT_TYPE_OPTIONS,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use towline_shared::{ApiError, Reason};

const ROOT: &str = "/console";
const PAGE: &str = "index.html";

/// No inline script or style, no other origin, no frame, and no way to turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; \
    img-src 'self' blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

/// Empty if npm was not there to build them.
static ASSETS: &[Asset] = include!(concat!(env!("OUT_DIR"), "/console.rs"));

static MISSING: Asset = Asset {
    name: PAGE,
    plain: include_bytes!("missing.html"),
    gzipped: None,
};

struct Asset {
    name: &'static str,
    plain: &'static [u8],
    gzipped: Option<&'static [u8]>,
}

pub(super) fn has_path(path: &str) -> bool {
    let rest = path.strip_prefix(ROOT);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub(super) fn answer(head: &Parts) -> Result<Response, ApiError> {
    serve(ASSETS, head)
}

fn serve(assets: &[Asset], head: &Parts) -> Result<Response, ApiError> {
    let (method, path) = (&head.method, head.uri.path());
    if method != Method::GET && method != Method::HEAD {
        let message = format!("{path} takes GET, not {method}");
        let error = ApiError::new(Reason::MethodNotAllowed, message);
        return Err(error.with_header(ALLOW, HeaderValue::from_static("GET")));
    }
    let name = match path[ROOT.len()..].strip_prefix('/') {
        // Relative, so that it holds under an ingress's path prefix.
        None => return Ok(Redirect::permanent("console/").into_response()),
        Some("") => PAGE,
        Some(name) => name,
    };
    match assets.iter().find(|asset| asset.name == name) {
        Some(asset) => Ok(asset.respond(&head.headers)),
        None if name == PAGE => {
            Ok((StatusCode::NOT_IMPLEMENTED, MISSING.respond(&head.headers)).into_response())
        }
        None => Err(ApiError::new(
            Reason::RouteNotFound,
            format!("no such route: {path}"),
        )),
    }
}

impl Asset {
    fn respond(&self, request: &HeaderMap) -> Response {
        let (media_type, caching) = self.kind();
        let headers = [
            (CONTENT_TYPE, media_type),
            (CACHE_CONTROL, caching),
            (VARY, "accept-encoding"),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (REFERRER_POLICY, "no-referrer"),
            (
                HeaderName::from_static("cross-origin-opener-policy"),
                "same-origin",
            ),
        ];
        match self.gzipped.filter(|_| accepts_gzip(request)) {
            Some(bytes) => (headers, [(CONTENT_ENCODING, "gzip")], bytes).into_response(),
            None => (headers, self.plain).into_response(),
        }
    }

    /// Its media type, and how long it may be kept. Scripts, styles, fonts and the icon have a hash
    /// of their content in their names.
    fn kind(&self) -> (&'static str, &'static str) {
        const FOREVER: &str = "public, max-age=31536000, immutable";
        match self.name.rsplit('.').next() {
            Some("js") => ("text/javascript; charset=utf-8", FOREVER),
            Some("css") => ("text/css; charset=utf-8", FOREVER),
            Some("woff2") => ("font/woff2", FOREVER),
            Some("svg") => ("image/svg+xml", FOREVER),
            Some("html") => ("text/html; charset=utf-8", "no-cache"),
            _ => ("text/plain; charset=utf-8", "no-cache"),
        }
    }
}

fn accepts_gzip(request: &HeaderMap) -> bool {
    let lists = request.get_all(ACCEPT_ENCODING).into_iter();
    let mut codings = lists.flat_map(|list| list.to_str().unwrap_or_default().split(','));
    codings.any(|coding| {
        let (name, weight) = coding.split_once(';').unwrap_or((coding, ""));
        let weight = weight.split_once('=').map(|(_, it)| it.trim().parse());
        name.trim().eq_ignore_ascii_case("gzip") && weight != Some(Ok(0.0))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_build_without_the_console_says_how_to_get_it() {
        let request = http::Request::get("/console/").body(()).unwrap();
        let response = serve(&[], &request.into_parts().0).unwrap();
        assert_eq!(response.status(), 501);
        let page = axum::body::to_bytes(response.into_body(), usize::MAX).await;
        let page = String::from_utf8(page.unwrap().into()).unwrap();
        assert!(page.contains("TOWLINE_BUILD_CONSOLE=required cargo install"));
    }
}
