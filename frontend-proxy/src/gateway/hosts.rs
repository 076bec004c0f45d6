//! The hosts and ports that the proxy may reach.

use std::fmt;
use std::str::FromStr;

use url::Host;

const WEB_PORTS: [u16; 2] = [80, 443];

/// DNS's limit. An international name grows when it is put in ASCII.
const MAX_NAME: usize = 253;
const MAX_LENGTH: usize = MAX_NAME + "*.:65535".len();

/// One host and port. A name is in lower case and in ASCII, with no dot at its end, and an address is
/// in its one usual spelling.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Target {
    pub(crate) host: Host,
    pub(crate) port: u16,
}

/// `HOST`, `*.DOMAIN` or `*`, and then perhaps `:PORT`.
#[derive(Debug, Clone)]
pub(super) struct Pattern {
    names: Names,
    port: Option<u16>,
}

#[derive(Debug, Clone)]
enum Names {
    One(Host),
    /// The end of a name, from its dot. Empty for every host.
    Below(String),
}

fn parse_host(text: &str) -> Option<Host> {
    let host = Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()?;
    let is_label = |label: &str| {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        !label.is_empty() && label.bytes().all(is_plain)
    };
    match &host {
        Host::Domain(name) if name.len() > MAX_NAME || !name.split('.').all(is_label) => None,
        _ => Some(host),
    }
}

impl Target {
    pub(crate) fn new(host: &str, port: u16) -> Option<Self> {
        let host = parse_host(host).filter(|_| host.len() <= MAX_LENGTH)?;
        Some(Self { host, port })
    }
}

impl Pattern {
    pub(super) fn matches(&self, target: &Target) -> bool {
        self.has_port(target.port) && self.has_host(&target.host)
    }

    /// Whether it is that very host and port, written out.
    pub(super) fn is_exactly(&self, target: &Target) -> bool {
        let is_host = matches!(&self.names, Names::One(host) if *host == target.host);
        is_host && self.port == Some(target.port)
    }

    /// Whether `allowed` together match all that it does.
    pub(super) fn is_within(&self, allowed: &[Self]) -> bool {
        let covers = |other: &Self| match (&self.names, &other.names) {
            (Names::One(host), _) => other.has_host(host),
            (Names::Below(own), Names::Below(theirs)) => own.ends_with(theirs),
            (Names::Below(_), Names::One(_)) => false,
        };
        let is_allowed = |&port| allowed.iter().any(|it| it.has_port(port) && covers(it));
        self.ports().iter().all(is_allowed)
    }

    fn has_host(&self, host: &Host) -> bool {
        match (&self.names, host) {
            (Names::One(own), _) => own == host,
            (Names::Below(end), Host::Domain(name)) => name.ends_with(end),
            (Names::Below(end), _) => end.is_empty(),
        }
    }

    fn has_port(&self, port: u16) -> bool {
        self.ports().contains(&port)
    }

    fn ports(&self) -> &[u16] {
        match &self.port {
            Some(port) => std::slice::from_ref(port),
            None => &WEB_PORTS,
        }
    }
}

impl FromStr for Pattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |text: &str| {
            let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
                Some((host, port)) => (host, Some(port.parse().ok().filter(|&it| it != 0)?)),
                None => (text, None),
            };
            let names = match host.strip_prefix("*.") {
                _ if host == "*" => Names::Below(String::new()),
                Some(domain) => match parse_host(domain)? {
                    Host::Domain(domain) => Names::Below(format!(".{domain}")),
                    _ => return None,
                },
                None => Names::One(parse_host(host)?),
            };
            Some(Self { names, port })
        };
        let parsed = parse(text.trim()).filter(|_| text.len() <= MAX_LENGTH);
        parsed.ok_or("expected a host such as example.com, *.example.com or mirror.internal:8080, and not a URL")
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.names {
            Names::One(host) => write!(f, "{host}")?,
            Names::Below(end) => write!(f, "*{end}")?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> Pattern {
        text.parse().unwrap()
    }

    #[test]
    fn a_pattern_matches_every_spelling_of_its_hosts_and_nothing_near() {
        for (text, host, port, expected) in [
            ("Example.org.", "example.ORG", 443, true),
            ("example.org", "example.org.", 80, true),
            ("example.org", "example.org", 8080, false),
            ("example.org", "a.example.org", 443, false),
            ("example.org:8080", "example.org", 443, false),
            ("*.example.com", "a.b.example.com", 443, true),
            ("*.example.com", "example.com", 443, false),
            ("*.example.com", "badexample.com", 443, false),
            ("bücher.example", "xn--bcher-kva.example", 443, true),
            ("192.0.2.1:81", "0xc0000201", 81, true),
            ("[2001:DB8:0::1]", "[2001:db8::1]", 443, true),
            ("*", "192.0.2.1", 443, true),
        ] {
            let target = Target::new(host, port).unwrap();
            assert_eq!(pattern(text).matches(&target), expected, "{text} {target}");
        }
        for text in [
            "",
            "https://a",
            "a/b",
            "a*.b",
            "*.1.2.3.4",
            "a:0",
            "a..b",
            "u@a",
            "::1",
            &format!("{}a", "ü.".repeat(80)),
        ] {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_grant_is_no_wider_than_what_is_allowed() {
        let allowed = ["*.example.com", "a.test:80", "a.test:443", "b.test:443"].map(pattern);
        for (text, expected) in [
            ("x.example.com", true),
            ("*.x.example.com:443", true),
            ("a.test", true),
            ("b.test", false),
            ("*.com", false),
            ("*", false),
            ("*.a.test", false),
            ("x.example.com:22", false),
        ] {
            assert_eq!(pattern(text).is_within(&allowed), expected, "{text}");
        }
    }
}
