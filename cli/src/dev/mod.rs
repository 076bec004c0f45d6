//! `towline dev`: both daemons in one process, with nothing to set up.

mod welcome;

use std::ffi::OsString;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Args, FromArgMatches};
use serde_json::json;
use towline_executor::{DialMode, Executor};
use towline_frontend::{Frontend, Grant};
use towline_shared::{daemon, settings};

use self::welcome::Welcome;
use crate::server::discovery::Announcement;
use crate::server::{Server, parse_url};
use crate::{console, output};

const TENANT: &str = "default";
const INSTANCE_NAME: &str = "dev";
const SSH_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 2222);
const TOKEN_TTL: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Where the registry and keys are kept [default: ~/.local/state/towline/dev]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Where the API listens, on loopback
    #[arg(long, default_value = "127.0.0.1:8888", value_parser = settings::parse_listen, value_name = "ADDRESS")]
    listen: SocketAddr,
    /// Where SSH listens, on loopback [default: 127.0.0.1:2222, or a free port if that is taken]
    #[arg(long, value_parser = settings::parse_listen, value_name = "ADDRESS")]
    ssh_listen: Option<SocketAddr>,
    /// Serve the API and SSH without tokens
    #[arg(long)]
    no_auth: bool,
    /// Print the URL, the instance's ID, a token, the SSH address and the console's link as one line of JSON when ready
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemon: daemon::Settings,
    #[command(flatten)]
    executor: towline_executor::Settings,
}

pub(crate) fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    daemon::command_line::hide_agent();
    let Arguments {
        state_dir,
        listen,
        ssh_listen,
        no_auth,
        json,
        daemon,
        executor,
    } = arguments;
    let ssh_listen = ssh_listen.unwrap_or_else(|| or_any_port(SSH_LISTEN));
    for listen in [listen, ssh_listen] {
        ensure!(
            listen.ip().is_loopback(),
            "towline dev is no sandbox, so it listens only on loopback. To serve {listen}, run towline-frontend"
        );
    }
    let state_dir = state_dir.or_else(|| Some(settings::state_home()?.join("dev")));
    let state_dir =
        std::path::absolute(state_dir.context("there is no home directory; set --state-dir")?)?;
    let frontend = frontend_settings(&state_dir, listen, ssh_listen, no_auth)?;

    daemon::run(
        &daemon,
        towline_executor::for_users(tokio::runtime::Builder::new_multi_thread()),
        async |stop| {
            let executor = Executor::new(executor)?;
            let frontend = Frontend::start(frontend).await?;
            let join = frontend.provide(TENANT, INSTANCE_NAME).await?;
            let grant = Grant {
                tenant: TENANT.to_owned(),
                instance: None,
                scopes: None,
                ttl: TOKEN_TTL,
            };
            let (url, instance, token) = (frontend.url(), join.instance, frontend.token(&grant)?);
            let ssh = frontend.ssh_address();
            let server = Server::new(parse_url(&url)?, Some(&token));
            let _announcement = Announcement::make(&server).inspect_err(|cause| {
                output::notice(&format!("Other commands will need TOWLINE_URL and TOWLINE_TOKEN to find this one: {cause}"));
            });
            let console = console::link(&server, None);
            let ready = match json {
                true => {
                    output::notice(welcome::NO_SANDBOX);
                    json!({"url": url, "instance_id": instance, "token": token, "ssh": ssh, "console": console})
                        .to_string()
                }
                false => {
                    let (has_agent, scratch) = (executor.has_agent(), state_dir.join("demo"));
                    Welcome {
                        url,
                        console,
                        ssh,
                        instance,
                        token,
                        scratch,
                        has_agent,
                    }
                    .to_string()
                }
            };

            // The executor outlasts the frontend, so that requests under way can finish.
            let drained = frontend.drained();
            let serve = async {
                frontend.run(stop.clone()).await;
                anyhow::Ok(())
            };
            let work = async {
                executor.run(&join, DialMode::Direct, drained).await?;
                stop.cancel();
                Ok(())
            };
            // The tunnel may not be up yet, but requests wait for it.
            writeln!(std::io::stdout(), "{ready}")?;
            tokio::try_join!(serve, work)?;
            Ok(ExitCode::SUCCESS)
        },
    )
}

/// Virtual machines often hold port 2222, and that should not stop someone who never wanted SSH.
fn or_any_port(wanted: SocketAddr) -> SocketAddr {
    TcpListener::bind(wanted).map_or(SocketAddr::new(wanted.ip(), 0), |_| wanted)
}

/// The frontend's own defaults, but for what is given here.
fn frontend_settings(
    state_dir: &Path,
    listen: SocketAddr,
    ssh_listen: SocketAddr,
    no_auth: bool,
) -> anyhow::Result<towline_frontend::Settings> {
    let mut flags: Vec<OsString> = vec!["dev".into(), "--tunnel-listen=127.0.0.1:0".into()];
    flags.extend([
        "--state-dir".into(),
        state_dir.into(),
        format!("--listen={listen}").into(),
        format!("--ssh-listen={ssh_listen}").into(),
        "--preview-url=http://localhost:0".into(),
    ]);
    // The executor is in this process, and its limits are the ones that were set.
    flags.extend([
        "--max-upload-size=1PB".into(),
        "--max-input-size=1PB".into(),
    ]);
    flags.extend(no_auth.then(|| "--no-auth".into()));
    let command = towline_frontend::Settings::augment_args(clap::Command::new("dev"));
    Ok(towline_frontend::Settings::from_arg_matches(
        &command.try_get_matches_from(flags)?,
    )?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_taken_port_gives_way_to_any_free_one() {
        let holder = TcpListener::bind("127.0.0.1:0").unwrap();
        let taken = holder.local_addr().unwrap();
        assert_eq!(or_any_port(taken), SocketAddr::new(taken.ip(), 0));
    }
}
