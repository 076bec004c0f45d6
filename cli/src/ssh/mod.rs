//! `ssh`, `ssh-config` and `ssh-proxy`: OpenSSH through the API's listener.

mod alias;
mod config;
mod proxy;
mod settings;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::bail;

pub(crate) use self::config::Config;
pub(crate) use self::proxy::Proxy;
use self::settings::Settings;
use crate::client::Client;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Give the command a terminal. Twice, even if this has none
    #[arg(short, long, action = clap::ArgAction::Count)]
    tty: u8,
    /// Forward a local port, as ssh does. May be repeated
    #[arg(short = 'L', value_name = "PORT:HOST:PORT")]
    forward: Vec<OsString>,
    /// Forward a port on the sandbox's loopback to this machine, as ssh does. May be repeated
    #[arg(short = 'R', value_name = "PORT:HOST:PORT")]
    remote_forward: Vec<OsString>,
    /// Let the sandbox use your ssh-agent's keys while the connection lasts
    #[arg(short = 'A')]
    forward_agent: bool,
    /// Run no command, and only forward
    #[arg(short = 'N', conflicts_with = "command")]
    no_command: bool,
    /// Any option of ssh_config. May be repeated
    #[arg(short, value_name = "KEY=VALUE")]
    option: Vec<OsString>,
    /// The instance's name or ID
    name: String,
    /// Words that are joined into a line for the sandbox's shell, as ssh does [default: a login shell]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Arguments {
    /// `ssh` takes this process's place, so the terminal, signals and exit status are its own.
    pub(crate) async fn run(self, client: &Client) -> anyhow::Result<()> {
        let error = self.command(client).await?.exec();
        if error.kind() == ErrorKind::NotFound {
            bail!(
                "there is no ssh on the PATH. Install OpenSSH's client, or use `towline shell` or `towline exec`, which need none"
            );
        }
        bail!("cannot run ssh: {error}")
    }

    async fn command(self, client: &Client) -> anyhow::Result<Command> {
        let id = client.instance(&self.name).await?.id;
        let mut ssh = Command::new("ssh");
        if let Some(token) = &client.server.token {
            ssh.env("TOWLINE_URL", &client.server.url);
            ssh.env("TOWLINE_TOKEN", token);
        }
        ssh.args((0..self.tty).map(|_| "-t"));
        ssh.args(self.no_command.then_some("-N"));
        for forward in self.forward {
            ssh.arg("-L").arg(forward);
        }
        for forward in self.remote_forward {
            ssh.arg("-R").arg(forward);
        }
        ssh.args(self.forward_agent.then_some("-A"));
        // The first value of an option counts.
        let settings = Settings::new(&client.server)?.lines(id);
        // A shared connection may have been opened with another token.
        let settings = settings.into_iter().chain(["ControlPath none".to_owned()]);
        for option in self.option.into_iter().chain(settings.map(OsString::from)) {
            ssh.arg("-o").arg(option);
        }
        ssh.arg("--").arg(id.to_string()).args(self.command);
        Ok(ssh)
    }
}
