use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use towline_frontend::{Frontend, Grant, KeyCommand, Scopes, Settings};
use towline_shared::units::parse_duration;
use towline_shared::{InstanceId, daemon, settings};

/// Checks tokens and routes requests into sandboxes over their Towline tunnels.
#[derive(clap::Parser)]
#[command(name = "towline-frontend", version)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print the bound addresses as one line of JSON when ready
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemon: daemon::Settings,
    #[command(flatten)]
    frontend: Settings,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a token for the API
    Token {
        /// Whose instances it reaches. Tenant 0 is the operator, who reaches all
        #[arg(long, default_value = "default", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        tenant: String,
        /// Confine it to one instance
        #[arg(long, value_name = "ID")]
        instance: Option<InstanceId>,
        /// What it allows, of: instances files:read files:write input exec ports [default: all]
        #[arg(long)]
        scope: Vec<Scopes>,
        /// How long it lasts
        #[arg(long, default_value = "24h", value_parser = parse_duration, value_name = "TIME")]
        ttl: Duration,
    },
    /// List, rotate or retire the keys that sign tokens
    #[command(subcommand)]
    SigningKey(KeyCommand),
    /// Copy the SQLite registry into an empty PostgreSQL database. Stop the frontend first
    Migrate {
        /// postgres://USER:PASSWORD@HOST/DATABASE
        #[arg(long, env = "TOWLINE_TO", hide_env_values = true, value_name = "URL")]
        to: String,
    },
}

fn main() -> ExitCode {
    daemon::finish("towline-frontend", run())
}

fn run() -> anyhow::Result<ExitCode> {
    let Arguments {
        command,
        json,
        daemon,
        frontend,
    } = settings::load()?;
    daemon::run(&daemon, Builder::new_current_thread(), async |stop| {
        match command {
            Some(Command::Token {
                tenant,
                instance,
                scope,
                ttl,
            }) => {
                let scopes = scope.into_iter().reduce(Scopes::union);
                let grant = Grant {
                    tenant,
                    instance,
                    scopes,
                    ttl,
                };
                let token = towline_frontend::token(&frontend.storage, &grant).await?;
                writeln!(std::io::stdout(), "{token}")?;
            }
            Some(Command::SigningKey(command)) => command.run(&frontend.storage).await?,
            Some(Command::Migrate { to }) => {
                let rows = towline_frontend::migrate(&frontend.storage, &to).await?;
                writeln!(
                    std::io::stdout(),
                    "Copied {rows} rows. Start each frontend with that URL as --database-url."
                )?;
            }
            None => {
                // First, so that a SIGHUP during the start does not end the process either.
                let hangups = signal(SignalKind::hangup())?;
                let frontend = Frontend::start(frontend).await?;
                tokio::spawn(frontend.reload_on(hangups));
                let (url, tunnel) = (frontend.url(), frontend.tunnel_address());
                if json {
                    let ssh = frontend.ssh_address();
                    let mut ready = serde_json::json!({"url": url, "tunnel": tunnel, "ssh": ssh});
                    if let Some(address) = frontend.metrics_address() {
                        ready["metrics"] = address.to_string().into();
                    }
                    if let Some(address) = frontend.e2b_address() {
                        ready["e2b"] = address.to_string().into();
                    }
                    writeln!(std::io::stdout(), "{ready}")?;
                }
                daemon::supervisor::status(&format!("API at {url}, tunnels at {tunnel}"));
                daemon::supervisor::ready();
                frontend.run(stop).await;
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}
