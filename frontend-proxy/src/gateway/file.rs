//! The operator's file of services and hosts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use toml::{Spanned, Value};
use towline_shared::settings::expand_home;
use towline_shared::text::trim_pasted;
use url::Url;

use super::rules::{Rules, Tenants};
use super::service::Service;
use crate::toml_file::TomlFile;

const MAX_NAME: usize = 64;
/// They frame a message or a connection, which is for the frontend to do.
const FRAMING: [&str; 4] = [
    "connection",
    "content-length",
    "transfer-encoding",
    "upgrade",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    services: BTreeMap<Spanned<String>, ServiceTable>,
    #[serde(default)]
    proxy: ProxyTable,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [services.llm]")]
struct ServiceTable {
    url: Spanned<String>,
    #[serde(default)]
    headers: BTreeMap<Spanned<String>, Value>,
    #[serde(default)]
    env: BTreeMap<Spanned<String>, String>,
    tenants: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "the table [proxy]")]
struct ProxyTable {
    allow: Vec<Spanned<String>>,
    tenants: Option<Vec<String>>,
}

/// Where a header's value comes from.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Source {
    env: Option<String>,
    file: Option<PathBuf>,
    #[serde(default)]
    prefix: String,
}

/// It blocks.
pub(super) fn read(path: &Path) -> anyhow::Result<Rules> {
    let text = std::fs::read_to_string(path)?;
    parse(&TomlFile::new(&text), path.parent().unwrap_or(path))
}

/// A key's file is found from `folder`.
fn parse(text: &TomlFile, folder: &Path) -> anyhow::Result<Rules> {
    let file: File = text.parse()?;
    let at = |place: &Spanned<String>, cause: anyhow::Error| {
        text.mistake(place.span().start, format!("{cause:#}"))
    };
    let mut services = BTreeMap::new();
    for (name, table) in &file.services {
        let tenants = Tenants(table.tenants.clone());
        let service = url(table.url.get_ref()).and_then(|url| Service::new(url, tenants));
        let mut service = service.map_err(|cause| at(&table.url, cause))?;
        for (name, source) in &table.headers {
            let added = add_header(&mut service.headers, name.get_ref(), source, folder);
            added.map_err(|cause| at(name, cause.context(format!("the header {name}"))))?;
        }
        for (name, value) in &table.env {
            check_variable(name.get_ref(), value).map_err(|cause| at(name, cause))?;
            service.variables.insert(name.to_string(), value.clone());
        }
        add_service(&mut services, name.get_ref(), service).map_err(|cause| at(name, cause))?;
    }
    let hosts = file.proxy.allow.iter().map(|entry| {
        let pattern = entry.get_ref().parse();
        pattern.map_err(|cause| text.mistake(entry.span().start, cause))
    });
    Ok(Rules {
        services,
        hosts: hosts.collect::<Result<_, _>>()?,
        proxy_tenants: Tenants(file.proxy.tenants),
    })
}

fn url(text: &str) -> anyhow::Result<Url> {
    let url: Url = text.parse().context("url is not a URL")?;
    ensure!(
        ["http", "https"].contains(&url.scheme()),
        "url must begin with https:// or http://"
    );
    let has_login = !url.username().is_empty() || url.password().is_some();
    ensure!(
        !has_login && url.query().is_none() && url.fragment().is_none(),
        "url cannot have a user, a query or a fragment; put a key in `headers`"
    );
    Ok(url)
}

fn add_header(
    headers: &mut HeaderMap,
    name: &str,
    source: &Value,
    folder: &Path,
) -> anyhow::Result<()> {
    let name: HeaderName = name.parse().context("that is not a header's name")?;
    ensure!(
        !FRAMING.contains(&name.as_str()),
        "it is the frontend's to set"
    );
    let value = HeaderValue::try_from(header_text(source, folder)?);
    let mut value = value.context("its value holds a line break or another control character")?;
    value.set_sensitive(true);
    ensure!(headers.insert(name, value).is_none(), "it is given twice");
    Ok(())
}

fn header_text(source: &Value, folder: &Path) -> anyhow::Result<String> {
    const EXPECTED: &str =
        r#"expected text, { env = "NAME" } or { file = "PATH" }, perhaps with a prefix"#;
    if let Value::String(text) = source {
        return Ok(text.clone());
    }
    let Source { env, file, prefix } = source.clone().try_into().ok().context(EXPECTED)?;
    // Neither name is quoted, in case the key itself was put there.
    let key = match (env, file) {
        (Some(name), None) => std::env::var(name)
            .ok()
            .context("its variable is not set")?,
        (None, Some(file)) => {
            let file = folder.join(expand_home(file).map_err(anyhow::Error::msg)?);
            std::fs::read_to_string(file).context("cannot read its file")?
        }
        _ => bail!(EXPECTED),
    };
    let key = trim_pasted(&key);
    ensure!(!key.is_empty(), "its variable or file is empty");
    Ok(prefix + key)
}

fn check_variable(name: &str, value: &str) -> anyhow::Result<()> {
    ensure!(
        !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0'),
        "a variable's name cannot be empty or hold `=`, and no NUL can be in it or its value"
    );
    Ok(())
}

fn add_service(
    services: &mut BTreeMap<String, Arc<Service>>,
    name: &str,
    service: Service,
) -> anyhow::Result<()> {
    ensure!(
        (1..=MAX_NAME).contains(&name.trim().len()) && !name.contains(char::is_control),
        "a service's name has 1 to {MAX_NAME} bytes, and no control character"
    );
    let is_new = services
        .insert(name.trim().to_lowercase(), service.into())
        .is_none();
    ensure!(
        is_new,
        "two services have this name, in different letter cases"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_has_its_line_and_quotes_no_key() {
        for (rest, words) in [
            ("headers = 'hunter2'", "line 3: expected a map"),
            ("headers = { a = hunter2 }", "line 3"),
            (
                "headers = { a = { env = 'hunter2' } }",
                "line 3: the header a: its variable is not set",
            ),
            (
                "headers = { a = { file = 'hunter2' } }",
                "cannot read its file",
            ),
            ("headers = { a = { value = 'hunter2' } }", "expected text"),
            ("headers = { a = \"hunter2\\n\" }", "line break"),
            ("headers = { a = 'hunter2', A = 'b' }", "twice"),
            ("heders = {}", "line 3: unknown field `heders`"),
            (
                "[services.b]\nurl = 'https://u:hunter2@a'",
                "line 4: url cannot have a user",
            ),
            ("[services.A]\nurl = 'http://a'", "letter cases"),
            (
                "[proxy]\nallow = [\n'a',\n'https://b',\n]",
                "line 6: expected a host",
            ),
        ] {
            let text = format!("\u{feff}[services.a]\r\nurl = 'http://a'\r\n{rest}");
            let error = parse(&TomlFile::new(&text), Path::new("/absent")).err();
            let said = format!("{:#}", error.unwrap());
            assert!(said.contains(words) && !said.contains("hunter2"), "{said}");
        }
    }
}
