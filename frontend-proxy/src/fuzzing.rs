//! The private parsers, for `fuzz/`. Each function panics if its parser breaks a promise.

use clap::{Args, Command, FromArgMatches};
use futures_util::FutureExt;
use http::uri::Authority;
use tokio::sync::OnceCell;
use towline_shared::api::Scopes;
use towline_shared::{InstanceId, Secret};

use crate::auth::{Caller, Tokens};
pub use crate::gateway::fuzzing::*;
use crate::image::{Image, Pattern};
pub use crate::launcher::fuzzing::*;
use crate::preview_url::{PreviewUrl, Site};
use crate::registry::Registry;
pub use crate::serve::{e2b_fuzzing::*, mcp_fuzzing::*};
use crate::settings::tokens::Settings;

/// A pattern, and on the next line a name. Writing the name out changes nothing that it means.
pub fn image(text: &str) {
    let (pattern, name) = text.split_once('\n').unwrap_or((text, text));
    let Ok(image) = name.parse::<Image>() else {
        return;
    };
    assert!(!name.contains(['?', '#', '%', ' ']) && !name.split('/').any(|part| part == ".."));
    let full = image.in_full();
    assert_eq!((full.in_full(), full.host()), (full.clone(), image.host()));
    assert!(name.parse::<Pattern>().is_ok_and(|own| own.matches(&full)));
    if let Ok(pattern) = pattern.parse::<Pattern>() {
        assert_eq!(pattern.matches(&image), pattern.matches(&full));
    }
}

/// A `preview_url`, and on the next line a host. A site has one host name, which leads back to it.
pub fn preview_host(text: &str) {
    let (url, host) = text.split_once('\n').unwrap_or((text, ""));
    let Ok(url) = url.parse::<PreviewUrl>() else {
        return;
    };
    let host_of = |site: Site| {
        let origin = url.origin(site);
        let (_, host) = origin.split_once("://").expect("it has a scheme");
        host.parse::<Authority>().expect("a request can name it")
    };
    let (instance, port) = (InstanceId::random(), 80);
    let own = Site { instance, port };
    assert_eq!(url.site(&host_of(own)).and_then(Result::ok), Some(own));
    if let Ok(host) = host.parse::<Authority>()
        && let Some(Ok(site)) = url.site(&host)
    {
        let name = host.host().trim_end_matches('.');
        assert!(name.eq_ignore_ascii_case(host_of(site).host()));
    }
}

/// Where to change a good pass, how much to take out, and what to put in. No other pass is accepted.
pub async fn pass(change: &[u8]) {
    static ISSUED: OnceCell<(Tokens, Secret)> = OnceCell::const_new();
    let (tokens, good) = ISSUED.get_or_init(issue).await;
    let ([at, removed, added @ ..], good) = (change, good.expose().as_bytes()) else {
        return;
    };
    let (before, rest) = good.split_at(usize::from(*at) * good.len() / 255);
    let after = rest.get(usize::from(*removed)..).unwrap_or_default();
    let text = String::from_utf8_lossy(&[before, added, after].concat()).into_owned();
    // One of an unknown key waits for the registry, which nothing reads here.
    let verdict = tokens.check_pass(&text).now_or_never();
    assert_eq!(matches!(verdict, Some(Ok(_))), text.as_bytes() == good);
}

async fn issue() -> (Tokens, Secret) {
    let url = format!("sqlite://{}/registry.db", std::env::temp_dir().display());
    let registry = Registry::at(&url).await.expect("a new registry");
    let defaults = Settings::augment_args(Command::new("fuzz")).get_matches_from(["fuzz"]);
    let settings = Settings::from_arg_matches(&defaults).expect("each has a default");
    let tokens = Tokens::load(&registry, &settings).await.expect("a key");
    let sandbox = (InstanceId::random(), "base");
    let unsigned = tokens.unsigned_pass(&Caller::frontend(), sandbox, Scopes::ALL);
    let pass = tokens.sign_pass(&unsigned.expect("the frontend may have one"));
    (tokens, pass.expect("its key is known"))
}
