//! Keeping each port's cookies to that port, though all sandboxes share the frontend's host.
//!
//! A cookie's `Path` is moved under the port's route. Where no path can confine it, its name also
//! gains a tag: the frontend takes that off again for its own port, and withholds it from all others.

use http::HeaderMap;
use http::header::{COOKIE, SET_COOKIE};
use towline_shared::InstanceId;

use crate::serve::proxy::headers::{join, parts, rewrite};

const TAG_START: &str = "towline~";

/// The attributes that cannot widen where a cookie goes.
const HARMLESS: [&str; 7] = [
    "expires",
    "httponly",
    "max-age",
    "partitioned",
    "priority",
    "samesite",
    "secure",
];

/// Browsers ignore a longer attribute, and choose a path themselves.
const MAX_PATH: usize = 1024;

/// Where a caller reaches a port, in the caller's own URLs.
pub(super) enum Mount {
    /// A path that leads to this port alone.
    Own(String),
    /// A path that leads to every port, with the choice in the query.
    Shared(String),
}

pub(super) struct Confinement {
    mount: Mount,
    tag: String,
    /// Of the request as the port sees it: the path of a cookie that names none.
    directory: String,
}

impl Confinement {
    /// `path` is the request's as the port sees it, without its first slash.
    pub(super) fn new(instance: InstanceId, port: u16, mount: Mount, path: &str) -> Self {
        let (directory, _) = path.rsplit_once('/').unwrap_or_default();
        Self {
            mount,
            tag: format!("{TAG_START}{instance}~{port}~"),
            directory: format!("/{directory}"),
        }
    }

    pub(super) fn on_request(&self, headers: &mut HeaderMap) {
        rewrite(headers, COOKIE, |line| {
            let cookies = parts(line).filter_map(|cookie| {
                let own = cookie.strip_prefix(self.tag.as_bytes());
                own.or((!cookie.starts_with(TAG_START.as_bytes())).then_some(cookie))
            });
            join(cookies)
        });
    }

    pub(super) fn on_answer(&self, headers: &mut HeaderMap) {
        rewrite(headers, SET_COOKIE, |line| self.confine(line));
    }

    /// `None` for a cookie that cannot be confined.
    fn confine(&self, line: &[u8]) -> Option<Vec<u8>> {
        let mut attributes = parts(line);
        let cookie = attributes.next()?;
        // Browsers take a `__Host-` cookie only for the path `/`.
        let is_for_host = cookie.to_ascii_lowercase().starts_with(b"__host-");
        let mut confined = match is_for_host || matches!(self.mount, Mount::Shared(_)) {
            true => [self.tag.as_bytes(), cookie].concat(),
            false => cookie.to_vec(),
        };
        let mut path = None;
        for attribute in attributes {
            let mut sides = attribute
                .splitn(2, |&byte| byte == b'=')
                .map(<[u8]>::trim_ascii);
            let name = sides.next()?;
            let is = |known: &str| name.eq_ignore_ascii_case(known.as_bytes());
            if is("path") {
                path = sides.next().filter(|path| path.starts_with(b"/"));
            } else if HARMLESS.into_iter().any(is) {
                confined.extend([b"; ", attribute].concat());
            }
        }
        let path = self.outer_path(path.unwrap_or(self.directory.as_bytes()));
        confined.extend([b"; Path=", &path[..]].concat());
        // A URL's path may hold `;`, and some clients end an attribute at a tab.
        let is_sound =
            path.len() <= MAX_PATH && !path.contains(&b';') && !confined.contains(&b'\t');
        is_sound.then_some(confined)
    }

    fn outer_path(&self, path: &[u8]) -> Vec<u8> {
        let mount = match &self.mount {
            Mount::Own(mount) => mount.as_bytes(),
            Mount::Shared(mount) => return mount.clone().into(),
        };
        // A server that knows of its prefix has put that in already.
        match path.strip_prefix(mount) {
            Some([] | [b'/', ..]) => path.to_vec(),
            _ if path == b"/" => mount.to_vec(),
            _ => [mount, path].concat(),
        }
    }
}
