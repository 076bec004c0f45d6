//! The lines of `ssh_config` that lead OpenSSH to an instance. They hold no token.

use std::ffi::OsString;
use std::path;
use std::process::{Command, Stdio};

use anyhow::{Context, anyhow, ensure};
use towline_shared::InstanceId;

use crate::server::Server;

/// Where the login, a running `towline dev` and private authorities are found. The program that
/// runs `ssh`, such as an editor, may not have been started from this shell.
const PLACES: [&str; 4] = [
    "XDG_CONFIG_HOME",
    "XDG_STATE_HOME",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

/// TLS has already proved who the server is, so whichever host key it shows is a known one.
const ANY_HOST_KEY: &str = "KnownHostsCommand /usr/bin/env echo %H %t %K";

/// Before 8.5, OpenSSH warns of a new host key each time. This hides that, and with it the reason
/// why a channel is refused.
const NO_WARNINGS: &str = "LogLevel ERROR";

pub(super) struct Settings {
    /// The proxy's command line, up to the instance's ID.
    proxy: String,
    host_key: &'static str,
}

impl Settings {
    pub(super) fn new(server: &Server) -> anyhow::Result<Self> {
        let mut words = Vec::new();
        for (name, value) in PLACES.map(|name| (name, std::env::var_os(name))) {
            if let Some(value) = value.filter(|value| !value.is_empty()) {
                let mut word = OsString::from(format!("{name}="));
                word.push(anchored(name, value)?);
                words.push(word);
            }
        }
        let program = std::env::current_exe().context("cannot tell where this program is")?;
        if !words.is_empty() {
            words.insert(0, "env".into());
            // env would take a path that holds `=` for one more variable.
            if program.as_os_str().as_encoded_bytes().contains(&b'=') {
                words.extend(["sh", "-c", r#"exec "$0" "$@""#].map(OsString::from));
            }
        }
        words.push(program.into());
        words.extend(["ssh-proxy", "--url", &server.url].map(OsString::from));
        let words = words.into_iter().map(quote);
        Ok(Self {
            proxy: words.collect::<anyhow::Result<Vec<_>>>()?.join(" "),
            host_key: match is_refused(ANY_HOST_KEY) {
                true => NO_WARNINGS,
                false => ANY_HOST_KEY,
            },
        })
    }

    pub(super) fn lines(&self, id: InstanceId) -> [String; 5] {
        [
            // A shared connection goes by this, and an alias can pass to another instance.
            format!("HostName {id}"),
            format!("ProxyCommand {} {id}", self.proxy),
            "StrictHostKeyChecking no".to_owned(),
            "UserKnownHostsFile /dev/null".to_owned(),
            self.host_key.to_owned(),
        ]
    }
}

/// The variable's value, as it is meant in any directory. XDG's count only if they are absolute.
fn anchored(name: &str, value: OsString) -> anyhow::Result<OsString> {
    Ok(match name {
        "SSL_CERT_FILE" => path::absolute(value)?.into(),
        "SSL_CERT_DIR" => {
            let folders = std::env::split_paths(&value).flat_map(path::absolute);
            std::env::join_paths(folders)?
        }
        _ => value,
    })
}

/// One word of a `ProxyCommand`, in which `ssh` expands `%` before a shell reads it.
fn quote(word: OsString) -> anyhow::Result<String> {
    let word = word.into_string();
    let word = word.map_err(|word| anyhow!("ssh cannot be given {word:?}: it is not UTF-8"))?;
    ensure!(
        !word.contains(char::is_control),
        "ssh cannot be given {word:?}: it holds a control character"
    );
    Ok(shlex::try_quote(&word)?.replace('%', "%%"))
}

/// Whether the `ssh` here does not know `option`. One such line would break it for every host.
fn is_refused(option: &str) -> bool {
    Command::new("ssh")
        .args(["-G", "-F", "/dev/null", "-o", option, "host"])
        .stdin(Stdio::null())
        .output()
        .is_ok_and(|output| !output.status.success())
}
