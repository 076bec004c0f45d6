//! The name of an image, and the operator's patterns for such names.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub(crate) const DOCKER_HUB: &str = "docker.io";
const MAX_LENGTH: usize = 512;

/// `[host[:port]/]path[:tag][@digest]`. It goes into the path of a request to the engine, and
/// Podman also reads names such as `dir:/path` as files of the host, so nothing else passes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Image(String);

impl Image {
    /// The tag to add to a pull. Without one, Docker fetches every tag.
    pub(crate) fn implied_tag(&self) -> Option<&'static str> {
        let last = self.0.rsplit('/').next().unwrap_or_default();
        (!last.contains(':')).then_some("latest")
    }

    pub(crate) fn host(&self) -> String {
        Parts::of(&self.0).host
    }

    /// With its host written out, so that an engine cannot take it for an image's ID or look for it
    /// in another registry.
    pub(crate) fn in_full(&self) -> Self {
        let Parts {
            host,
            path,
            version,
        } = Parts::of(&self.0);
        Self(format!("{host}/{path}{version}"))
    }
}

/// An image's name in which `*` stands for any text within the host, the path or the tag. Without a
/// tag or a digest, it matches all.
#[derive(Debug, Clone)]
pub(crate) struct Pattern(Parts);

#[derive(Debug, Clone)]
struct Parts {
    host: String,
    path: String,
    /// `@DIGEST`, since an engine then passes over the tag, or else `:TAG` or nothing.
    version: String,
}

impl Parts {
    fn of(text: &str) -> Self {
        let (name, digest) = text.split_at(text.find('@').unwrap_or(text.len()));
        let is_host = |host: &str| host.contains(['.', ':']) || ["localhost", "*"].contains(&host);
        let (host, rest) = match name.split_once('/') {
            Some((host, rest)) if is_host(host) => (host.to_ascii_lowercase(), rest),
            _ => (DOCKER_HUB.to_owned(), name),
        };
        let host = match host.as_str() {
            "index.docker.io" => DOCKER_HUB.to_owned(),
            _ => host,
        };
        let (path, tag) = rest.split_at(rest.find(':').unwrap_or(rest.len()));
        let is_official = host == DOCKER_HUB && !path.contains('/') && path != "*";
        Self {
            path: format!("{}{path}", if is_official { "library/" } else { "" }),
            version: if digest.is_empty() { tag } else { digest }.to_owned(),
            host,
        }
    }
}

impl Pattern {
    pub(crate) fn matches(&self, image: &Image) -> bool {
        let (pattern, image) = (&self.0, Parts::of(&image.0));
        let version = match image.version.as_str() {
            "" => ":latest",
            version => version,
        };
        fits(&pattern.host, &image.host)
            && fits(&pattern.path, &image.path)
            && (pattern.version.is_empty() || fits(&pattern.version, version))
    }
}

fn fits(pattern: &str, text: &str) -> bool {
    let mut pieces = pattern.split('*');
    let Some(rest) = text.strip_prefix(pieces.next().unwrap_or_default()) else {
        return false;
    };
    let Some(last) = pieces.next_back() else {
        return rest.is_empty();
    };
    let rest = pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}

impl FromStr for Pattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let example = text.replace('*', "1").parse::<Image>();
        example
            .map_err(|_| "expected an image's name, with * for any text, such as registry.example.com/acme/*")?;
        Ok(Self(Parts::of(if text == "*" { "*/*" } else { text })))
    }
}

impl FromStr for Image {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && word
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let is_pair = |pair: &str| pair.splitn(2, ':').all(is_word);
        let (name, digest) = text.split_once('@').unzip();
        let mut parts = name.unwrap_or(text).split('/');
        let is_valid = text.len() <= MAX_LENGTH
            && digest.is_none_or(|digest| digest.contains(':') && is_pair(digest))
            && parts.next_back().is_some_and(is_pair)
            && parts.next().is_none_or(|host| match host.split_once(':') {
                Some((host, port)) => is_word(host) && is_word(port) && port.parse::<u16>().is_ok(),
                None => is_word(host),
            })
            && parts.all(is_word);
        is_valid
            .then(|| Self(text.to_owned()))
            .ok_or("expected the name of an image, such as python:3.12")
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_without_tag_or_digest_implies_latest() {
        for (name, tag) in [
            ("debian", Some("latest")),
            ("host:5000/team/tool", Some("latest")),
            ("python:3.12-slim", None),
            ("host/tool@sha256:0a1b", None),
        ] {
            assert_eq!(name.parse::<Image>().unwrap().implied_tag(), tag, "{name}");
        }
    }

    #[test]
    fn a_pattern_matches_every_spelling_and_no_other_host_or_version() {
        for (pattern, allowed, refused) in [
            ("python", "docker.io/library/python:3.12", "evil.io/python"),
            ("python:3.*", "index.docker.io/python:3.12", "python"),
            (
                "python:3.12",
                "library/python:3.12",
                "python:3.12@sha256:0a",
            ),
            ("debian:latest", "debian", "debian:11"),
            (
                "registry.example.com/acme/*",
                "REGISTRY.example.com/acme/a/b:1",
                "registry.example.com/acme2/a",
            ),
            ("*.acme.com/*", "eu.acme.com/a", "evil.io/a.acme.com/b"),
            ("docker.io/*", "team/tool", "localhost/tool"),
            ("*/tool:1", "host:5000/tool:1", "host:5000/tool:11"),
        ] {
            let matches = |name: &str| {
                let pattern: Pattern = pattern.parse().unwrap();
                pattern.matches(&name.parse().unwrap())
            };
            assert!(matches(allowed) && !matches(refused), "{pattern}");
        }
        let id: Image = "8b4fd3394897".parse().unwrap();
        assert_eq!(id.in_full().to_string(), "docker.io/library/8b4fd3394897");
    }

    #[test]
    fn paths_queries_and_transports_are_not_names() {
        for name in [
            "",
            "/a",
            "a/../b",
            "a?b",
            "a b",
            "dir:/tmp/a",
            "oci:a/b",
            "docker://a",
            "a@b",
            "镜像",
        ] {
            assert!(name.parse::<Image>().is_err(), "{name}");
        }
    }
}
