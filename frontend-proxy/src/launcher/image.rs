//! The name of an image.

use std::fmt;
use std::str::FromStr;

const MAX_LENGTH: usize = 512;

/// `[host[:port]/]path[:tag][@digest]`. It goes into the path of a request to the engine, and
/// Podman also reads names such as `dir:/path` as files of the host, so nothing else passes.
pub(super) struct Image(String);

impl Image {
    /// The tag to add to a pull. Without one, Docker fetches every tag.
    pub(super) fn implied_tag(&self) -> Option<&'static str> {
        let last = self.0.rsplit('/').next().unwrap_or_default();
        (!last.contains(':')).then_some("latest")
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
