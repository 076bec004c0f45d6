//! Which frontend to call, and with which token.

pub(crate) mod discovery;
pub(crate) mod login_file;

use anyhow::{Context, bail, ensure};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use towline_shared::is_loopback;
use towline_shared::text::trim_pasted;

use crate::options::Options;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Server {
    /// As [`parse_url`] gives it, so that two spellings of one frontend compare equal.
    pub(crate) url: String,
    pub(crate) token: Option<String>,
}

impl Server {
    /// A login outranks `towline dev`: starting one must not redirect what other terminals do.
    pub(crate) fn choose(options: &Options) -> anyhow::Result<Self> {
        let locate = |text: &str| match text.trim().eq_ignore_ascii_case("dev") {
            true => discovery::running()
                .into_iter()
                .next()
                .map(|dev| dev.url)
                .context("no `towline dev` is running; start one in another terminal"),
            false => parse_url(text),
        };
        let from_variable =
            variable("TOWLINE_URL").map(|text| locate(&text).context("in TOWLINE_URL"));
        let (url, variables_agree) = match (&options.url, from_variable) {
            (Some(flag), other) => {
                let url = locate(flag)?;
                let agree = other.is_none_or(|other| other.is_ok_and(|other| other == url));
                (url, agree)
            }
            (None, Some(url)) => (url?, true),
            (None, None) => match known()?.next() {
                Some(server) => (server.url, true),
                None => bail!(
                    "there is no frontend to call. Run `towline dev` in another terminal, or `towline login URL`, or set TOWLINE_URL and TOWLINE_TOKEN"
                ),
            },
        };
        // A token goes only to the URL that it came with.
        let token = match options
            .token
            .clone()
            .or(variable("TOWLINE_TOKEN").filter(|_| variables_agree))
        {
            Some(token) => Some(token),
            None => Self::kept_token(&url)?,
        };
        Ok(Self::new(url, token.as_deref()))
    }

    /// Its URL is from a `Host` block, so a `TOWLINE_TOKEN` alone may be meant for another frontend.
    pub(crate) fn for_ssh_proxy(options: &Options) -> anyhow::Result<Self> {
        let mut server = Self::choose(options)?;
        if options.token.is_none() && variable("TOWLINE_URL").is_none() {
            server.token = Self::kept_token(&server.url)?.or(server.token);
        }
        Ok(server)
    }

    /// The token for `url` that needs no flag or variable.
    pub(crate) fn kept_token(url: &str) -> anyhow::Result<Option<String>> {
        let server = known()?.find(|server| server.url == url);
        Ok(server.and_then(|server| server.token))
    }

    pub(crate) fn new(url: String, token: Option<&str>) -> Self {
        let token = token.map(trim_pasted);
        Self {
            url,
            token: token.filter(|token| !token.is_empty()).map(str::to_owned),
        }
    }

    pub(crate) fn is_local(&self) -> bool {
        Url::parse(&self.url).is_ok_and(|url| url.host_str().is_some_and(is_loopback))
    }
}

/// One that is blank counts as not set.
pub(crate) fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok();
    value.filter(|value| !value.trim().is_empty())
}

/// The login, and then each `towline dev` that is running.
fn known() -> anyhow::Result<impl Iterator<Item = Server>> {
    Ok(login_file::read()?.into_iter().chain(discovery::running()))
}

/// The URL in its usual spelling, without a slash at its end.
pub(crate) fn parse_url(text: &str) -> anyhow::Result<String> {
    let url = Url::parse(text.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context(
        "the frontend's URL must be like https://towline.example.com or http://127.0.0.1:8888",
    )?;
    ensure!(
        url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
            && url.fragment().is_none(),
        "the frontend's URL takes no user, password or query; give the token in TOWLINE_TOKEN or to `towline login`"
    );
    Ok(url.as_str().trim_end_matches('/').to_owned())
}
