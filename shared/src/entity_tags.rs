//! The lists in `If-Match` and `If-None-Match`.

use http::{HeaderMap, HeaderName};

/// Entity tags, or `*`. A tag may lack its quotes, which a shell so often takes off.
#[derive(Debug, Clone)]
pub struct EntityTags(Vec<String>);

impl EntityTags {
    pub fn one(etag: &str) -> Self {
        Self(vec![etag.replace('"', "")])
    }

    /// A header that cannot be read matches nothing, and is never passed over.
    pub fn of(headers: &HeaderMap, name: HeaderName) -> Option<Self> {
        let lists = headers.get_all(&name).into_iter();
        let tags = lists.flat_map(|list| list.to_str().unwrap_or_default().split(','));
        let tags = tags.map(|tag| tag.trim().replace('"', ""));
        headers.contains_key(&name).then(|| Self(tags.collect()))
    }

    /// For `If-Match`, on something that exists and may have an `etag`.
    pub fn match_strongly(&self, etag: Option<&str>) -> bool {
        self.0.iter().any(|tag| names(tag, etag))
    }

    /// For `If-None-Match`, where a weak tag counts too.
    pub fn match_weakly(&self, etag: Option<&str>) -> bool {
        let mut tags = self.0.iter();
        tags.any(|tag| names(tag.strip_prefix("W/").unwrap_or(tag), etag))
    }
}

fn names(tag: &str, etag: Option<&str>) -> bool {
    tag == "*" || etag.is_some_and(|etag| tag == etag.trim_matches('"'))
}
