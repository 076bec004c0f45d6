//! The settings of tokens and of the identity provider.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;
use towline_shared::api::Scopes;
use towline_shared::is_loopback;
use towline_shared::units::parse_duration;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Tokens")]
pub(crate) struct Settings {
    /// How often signing keys and revocations are reread from the registry
    #[arg(long, default_value = "5s", value_parser = parse_duration, value_name = "TIME")]
    pub(crate) token_refresh: Duration,
    /// Also accept tokens of the identity provider whose keys are at this JWKS URL
    #[arg(long, value_parser = parse_jwks_url, value_name = "URL")]
    pub(crate) idp_jwks_url: Option<Url>,
    /// The identity provider's public key in PEM, in place of a JWKS URL
    #[arg(long, value_name = "FILE")]
    pub(crate) idp_key: Option<PathBuf>,
    /// The `iss` of the provider's tokens
    #[arg(long, value_name = "TEXT")]
    pub(crate) idp_issuer: Option<String>,
    /// The `aud` that the provider's tokens must have
    #[arg(long, value_name = "TEXT")]
    pub(crate) idp_audience: Option<String>,
    /// The claim of the provider's tokens that names the tenant
    #[arg(long, default_value = "sub", value_name = "CLAIM")]
    pub(crate) idp_tenant_claim: String,
    /// The one claim of the provider's tokens that lists their scopes [default: `scope`, or `scp`
    /// if only that names one of Towline's]
    #[arg(long, value_name = "CLAIM")]
    pub(crate) idp_scope_claim: Option<String>,
    /// What the provider's tokens allow when they have no such claim [default: none]
    #[arg(long, value_name = "SCOPES")]
    pub(crate) idp_scopes: Vec<Scopes>,
    /// How often the provider's keys are read again
    #[arg(long, default_value = "5m", value_parser = parse_duration, value_name = "TIME")]
    pub(crate) idp_refresh: Duration,
    /// The least time between two such readings, when tokens name unknown keys
    #[arg(long, default_value = "5s", value_parser = parse_duration, value_name = "TIME")]
    pub(crate) idp_min_refresh: Duration,
}

/// Whoever can alter the keys on their way can be any tenant.
fn parse_jwks_url(text: &str) -> Result<Url, &'static str> {
    let is_safe = |url: &Url| match url.scheme() {
        "http" => url.host_str().is_some_and(is_loopback),
        scheme => scheme == "https",
    };
    let url = Url::parse(text.trim()).ok().filter(is_safe);
    url.ok_or("expected an https:// URL, or http:// on loopback")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_come_over_tls_or_from_loopback() {
        for good in [
            "HTTPS://id.example/keys",
            "http://127.0.0.1:1/",
            "http://[::1]/\r\n",
        ] {
            assert!(parse_jwks_url(good).is_ok(), "{good}");
        }
        for bad in [
            "http://id.example/",
            "http://localhost.example/",
            "file:///keys",
            "keys",
        ] {
            assert!(parse_jwks_url(bad).is_err(), "{bad}");
        }
    }
}
