//! Parsers of text. What each accepts must come through being written and read again.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::{HeaderMap, Uri};
use towline_shared::api::Scopes;
use towline_shared::tunnel::handshake::{Hello, Welcome};
use towline_shared::units::{parse_duration, parse_size, show_duration, show_size};
use towline_shared::{InstanceId, JoinString, Query, Secret, TunnelAddress, parse_port};

pub fn join(text: &str) {
    let wrapped = format!("towline1_{}", BASE64_URL_SAFE_NO_PAD.encode(text));
    for join in [text, &wrapped]
        .into_iter()
        .flat_map(str::parse::<JoinString>)
    {
        assert_eq!(join.encode().parse::<JoinString>().unwrap(), join);
    }
}

/// An executor can make its request to any address that is accepted.
pub fn address(text: &str) {
    let Ok(address) = text.parse::<TunnelAddress>() else {
        return;
    };
    assert!(address.port != 0 && !address.host.is_empty());
    let hello = Hello {
        instance: InstanceId::random(),
        secret: Secret::new("secret"),
        version: "1".to_owned(),
        features: Vec::new(),
        boot_id: "1".to_owned(),
        enrolment: None,
    };
    assert!(
        hello
            .to_request(&address)
            .unwrap()
            .uri()
            .path()
            .ends_with("/tunnel")
    );
}

pub fn handshake(text: &str) {
    let fields = text.lines().filter_map(|line| {
        let (name, value) = line.split_once(": ")?;
        Some((name.parse().ok()?, value.parse().ok()?))
    });
    let headers: HeaderMap = fields.collect();
    let _ = Hello::check_protocol(&headers);
    assert!(Welcome::from_headers(&headers).is_none_or(|welcome| !welcome.timeout.is_zero()));
    if let Ok(hello) = Hello::from_headers(&headers) {
        let request = hello.to_request(&"host:1".parse().unwrap()).unwrap();
        let again = Hello::from_headers(request.headers()).unwrap();
        assert_eq!(format!("{again:?}"), format!("{hello:?}"));
        assert_eq!(again.secret, hello.secret);
    }
}

pub fn query(text: &str) {
    let Ok(uri) = format!("/?{text}").parse::<Uri>() else {
        return;
    };
    for query in [Query::of(&uri), Query::named(&uri, &["a", "b"])]
        .into_iter()
        .flatten()
    {
        assert!(query.all("a").all(|value| !value.is_empty()));
        let _ = (query.flag("a"), query.parse::<u64>("b"));
        assert_ne!(
            query.get("b").and_then(|port| parse_port(port).ok()),
            Some(0)
        );
    }
}

pub fn units(text: &str) {
    if let Ok(duration) = parse_duration(text) {
        assert_eq!(parse_duration(&show_duration(duration)), Ok(duration));
    }
    if let Ok(size) = parse_size(text) {
        assert!(!show_size(size).is_empty());
    }
}

pub fn scopes(text: &str) {
    for scopes in text.parse().into_iter().chain([Scopes::from_claim(text)]) {
        assert_eq!(scopes.to_string().parse(), Ok(scopes));
        assert_eq!(Scopes::from_claim(&scopes.to_string()), scopes);
    }
}

pub fn ssh_user(text: &str) {
    if let Some(id) = crate::user::id_in(text) {
        let digits = |text: &str| text.to_ascii_lowercase().replace('-', "");
        assert!(digits(text).contains(&digits(&id.to_string())));
    }
}
