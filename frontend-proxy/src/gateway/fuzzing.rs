//! The gateway's parsers, for `fuzz/`. Nothing here connects to anything.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use super::addresses::is_public;
use super::file;
use super::hosts::{Pattern, Target};
use super::rules::Tenants;
use super::service::Service;

/// A grant, an allowance and a host, on a line each. A grant keeps its meaning when it is stored,
/// and one that is within an allowance matches nothing more.
pub fn host_pattern(text: &str) {
    let mut lines = text.lines();
    let mut next = || lines.next().unwrap_or_default();
    let (Ok(grant), allowed, host) = (next().parse::<Pattern>(), next().parse::<Pattern>(), next())
    else {
        return;
    };
    let stored: Pattern = grant.to_string().parse().expect("it can be read back");
    assert_eq!(stored.to_string(), grant.to_string());
    let allowed = Vec::from_iter(allowed);
    for port in [80, 443, 8080] {
        let Some(target) = Target::new(host, port) else {
            return;
        };
        let spelt = Target::new(&target.host.to_string(), port);
        assert_eq!(spelt.as_ref(), Some(&target));
        assert_eq!(stored.matches(&target), grant.matches(&target));
        if grant.is_within(&allowed) && grant.matches(&target) {
            assert!(allowed[0].matches(&target));
        }
    }
}

/// Nothing is public that the standard library knows to be local, however it is wrapped.
pub fn address_class(bytes: &[u8]) {
    let Some(&octets) = bytes.first_chunk::<16>() else {
        return;
    };
    let six = Ipv6Addr::from(octets);
    let is_local = six.is_loopback() || six.is_unspecified() || six.is_multicast();
    let is_local = is_local || six.is_unique_local() || six.is_unicast_link_local();
    assert!(!(is_local && is_public(six.into())));

    let bits = six.to_bits() & u128::from(u32::MAX);
    let four = Ipv4Addr::from_bits(bits as u32);
    let is_local = four.is_loopback() || four.is_unspecified() || four.is_multicast();
    let is_local = is_local || four.is_private() || four.is_link_local() || four.is_broadcast();
    assert!(!(is_local && is_public(four.into())));
    let (mapped, nat64) = ((0xffff << 32) | bits, (0x64_ff9b << 96) | bits);
    for wrapped in [mapped, nat64, (0x2002 << 112) | (bits << 80)] {
        let wrapped = Ipv6Addr::from_bits(wrapped);
        assert_eq!(is_public(wrapped.into()), is_public(four.into()));
    }
}

/// A request's target leads to the service's own host, and below its path.
pub fn service_path(target: &str) {
    const URL: &str = "http://service.test/team/a";
    static SERVICE: LazyLock<Service> = LazyLock::new(|| {
        Service::new(URL.parse().expect("it is one"), Tenants::default()).expect("it has no TLS")
    });
    if let Ok(target) = target.parse::<http::Uri>()
        && let Ok(url) = SERVICE.url_of(&target)
    {
        let rest = url.as_str().strip_prefix(URL).expect("it is below");
        assert!(rest.is_empty() || rest.starts_with(['/', '?']));
    }
}

/// A mistake has its line, and a file means the same when it is saved on Windows.
pub fn gateway_file(text: &str) {
    let path = std::env::temp_dir().join("gateway.toml");
    let read = |text: String| {
        std::fs::write(&path, text).expect("it is writable");
        let rules = file::read(&path).inspect_err(|error| {
            assert!(error.to_string().starts_with("line "), "{error}");
        });
        let rules = rules.ok()?;
        let services = rules.services.iter();
        let services = services.map(|(name, it)| (name, &it.url, &it.headers, &it.variables));
        Some(format!("{:?} {:?}", Vec::from_iter(services), rules.hosts))
    };
    let text = text.replace(['\r', '\u{feff}'], "");
    let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(read(from_windows), read(text));
}
