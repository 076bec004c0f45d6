//! Finding a request's row in the table of routes.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use http::header::ALLOW;
use http::{HeaderValue, Method};
use towline_shared::{ApiError, Reason};

use super::routes::{Row, TABLE};

pub(super) static ROUTER: LazyLock<Router> = LazyLock::new(Router::new);

pub(super) struct Router(matchit::Router<Vec<&'static Row>>);

impl Router {
    fn new() -> Self {
        let mut by_path = BTreeMap::<_, Vec<_>>::new();
        for route in TABLE.iter() {
            // A wildcard does not match nothing, so its two empty spellings are paths of their own.
            let stem = route.path.strip_suffix("/{*path}");
            for path in stem
                .into_iter()
                .flat_map(|stem| [stem.to_owned(), format!("{stem}/")])
                .chain([route.path.clone()])
            {
                by_path.entry(path).or_default().push(route);
            }
        }
        let mut router = matchit::Router::new();
        for (path, routes) in by_path {
            router
                .insert(path, routes)
                .expect("the table's paths do not conflict");
        }
        Self(router)
    }

    /// The route, and the instance that its path names. `HEAD` goes wherever `GET` does.
    pub(super) fn find<'p>(
        &self,
        method: &Method,
        path: &'p str,
    ) -> Result<(&'static Row, Option<&'p str>), ApiError> {
        let found = self
            .0
            .at(path)
            .map_err(|_| ApiError::new(Reason::RouteNotFound, format!("no such route: {path}")))?;
        let wanted = if method == Method::HEAD {
            &Method::GET
        } else {
            method
        };
        let route = found
            .value
            .iter()
            .copied()
            .find(|route| {
                route
                    .route
                    .verb
                    .method()
                    .is_none_or(|method| method == wanted)
            })
            .ok_or_else(|| {
                let allowed: Vec<_> = found
                    .value
                    .iter()
                    .map(|row| row.route.verb.name())
                    .collect();
                let allowed = allowed.join(", ");
                let message = format!("{path} takes {allowed}, not {method}");
                ApiError::new(Reason::MethodNotAllowed, message).with_header(
                    ALLOW,
                    HeaderValue::try_from(allowed).expect("methods are valid"),
                )
            })?;
        Ok((route, found.params.get("id")))
    }
}
