//! The command line: every subcommand, with its help and examples.

use std::any::TypeId;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;
use clap::builder::{PathBufValueParser, TypedValueParser};
use towline_shared::settings;

use crate::client::Client;
use crate::manage::{create, e2b, gateway, instances, keys, snapshots, tokens};
use crate::options::Options;
use crate::output::Format;
use crate::remote::local_path;
use crate::server::Server;
use crate::{ask, console, copy, dev, files, forward, mcp, ports, preview, process, ssh, top};

/// A help page's last section.
macro_rules! examples {
    ($($line:literal),+) => { concat!("Examples:", $("\n  towline ", $line),+) };
}

/// Gets files, prompts and shells into sandboxes that accept no inbound connection.
#[derive(clap::Parser)]
#[command(name = "towline", version, after_help = examples!(
    "dev --agent cat        # then, in another terminal:",
    "cp report.pdf dev:docs/",
    "ask dev 'Summarise this' -f notes.txt",
    "exec dev -- ls -l docs"
))]
pub(crate) struct CommandLine {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) options: Options,
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run a frontend and one executor on this machine, joined by a real tunnel
    #[command(after_help = examples!("dev", "dev --workspace ~/project --agent cat"))]
    Dev(Box<dev::Arguments>),
    /// Ask for a token, and keep it with the frontend's URL for later commands
    #[command(after_help = examples!("login https://towline.example.com", "login http://127.0.0.1:8888 < token.txt"))]
    Login {
        #[arg(value_name = "URL")]
        address: String,
    },
    /// Forget the URL and token that `login` kept
    #[command(after_help = examples!("logout"))]
    Logout,
    #[command(flatten)]
    Client(ClientCommand),
    /// Give an agent tools for sandboxes, as an MCP server on standard input and output
    #[command(after_help = examples!("mcp box", "mcp"))]
    Mcp(mcp::Arguments),
    /// Print a script that completes these commands in a shell
    #[command(after_help = examples!("completions bash > ~/.local/share/bash-completion/completions/towline", "completions fish | source"))]
    Completions { shell: clap_complete::Shell },
}

/// The subcommands that call a frontend.
#[derive(clap::Subcommand)]
pub(crate) enum ClientCommand {
    /// Create an instance: launch its sandbox, or print the join string for its executor
    #[command(after_help = examples!("create box --label team=search", "create --image python:3.12 --ttl 1h", "create web --image python:3.12 --memory 512MB --cmd 'python -m http.server' --probe-port 8000", "create fork --snapshot ready --idle-stop 10m", "create safe --image python:3.12 --network none --service llm --host mirror.example.com"))]
    Create(Box<create::Create>),
    /// List instances
    #[command(after_help = examples!("list", "list --status running --label team=search --json"))]
    List(instances::List),
    /// Describe an instance
    #[command(after_help = examples!("info box"))]
    Info(instances::Info),
    /// Move the end of an instance's life
    #[command(after_help = examples!("renew box --ttl 2h", "renew box --forever"))]
    Renew(instances::Renew),
    /// Print a new join string, and end the old one and its tunnel
    #[command(after_help = examples!("rotate box"))]
    Rotate(instances::Rotate),
    /// Stop launched sandboxes, and keep their files
    #[command(after_help = examples!("stop box"))]
    Stop(instances::Names),
    /// Start launched sandboxes that have stopped or failed
    #[command(after_help = examples!("start box"))]
    Start(instances::Names),
    /// Delete instances
    #[command(after_help = examples!("delete box"))]
    Delete(instances::Names),
    /// Show and set what a sandbox may reach through the frontend
    #[command(subcommand, after_help = examples!("gateway show box", "gateway set box --service llm --host mirror.example.com --host '*.files.example.com'", "gateway clear box"))]
    Gateway(gateway::Command),
    /// Take, list and delete snapshots, from which `create` starts copies of a sandbox
    #[command(subcommand, after_help = examples!("snapshot create box ready", "snapshot list", "snapshot delete ready"))]
    Snapshot(snapshots::Command),
    /// List the templates that `create` can use
    #[command(after_help = examples!("templates"))]
    Templates,
    /// Show what sandboxes use and how long they have been idle, without waking any
    #[command(after_help = examples!("top", "top box --json", "top --label team=search"))]
    Top(top::Arguments),
    /// List a sandbox's background processes
    #[command(after_help = examples!("ps box"))]
    Ps(process::Ps),
    /// Print the output of a sandbox's background processes
    #[command(after_help = examples!("logs box", "logs -f --tail 20 box 3f2a"))]
    Logs(process::Logs),
    /// Copy files to or from a sandbox, resuming after a cut
    #[command(after_help = examples!("cp report.pdf box:docs/", "cp -r box:results .", "cp -r --gitignore --update . box:app", "cp box:/var/log/app.log - | tail"))]
    Cp(copy::Arguments),
    /// List files in a sandbox
    #[command(after_help = examples!("ls box:", "ls -lR box:/etc"))]
    Ls(files::Ls),
    /// Make directories in a sandbox
    #[command(after_help = examples!("mkdir -p box:data/raw"))]
    Mkdir(files::Mkdir),
    /// Remove files in a sandbox
    #[command(after_help = examples!("rm box:notes.txt", "rm -rf box:build"))]
    Rm(files::Rm),
    /// Move or rename a file within a sandbox
    #[command(after_help = examples!("mv box:draft.md box:docs/final.md"))]
    Mv(files::Mv),
    /// Set the mode of files in a sandbox
    #[command(after_help = examples!("chmod 755 box:run.sh"))]
    Chmod(files::Chmod),
    /// Print changes to a sandbox's files as they happen
    #[command(after_help = examples!("watch -r box:src"))]
    Watch(files::Watch),
    /// Hand a prompt and files to a sandbox's agent, and stream its answer
    #[command(after_help = examples!("ask box 'Summarise this' -f report.pdf -f chart.png", "ask box --session review < prompt.txt"))]
    Ask(ask::Arguments),
    /// Run a command in a sandbox, with its input, its output and its exit code
    #[command(after_help = examples!("exec box -- pytest -q", "exec box 'sort | uniq -c' < words.txt", "exec -t box -- top"))]
    Exec(process::Exec),
    /// Open a shell in a sandbox. Enter, ~ and . leaves one that hangs
    #[command(after_help = examples!("shell box"))]
    Shell(process::Shell),
    /// Run OpenSSH to a sandbox, through the API and with its token
    #[command(after_help = examples!("ssh box", "ssh box uname -a", "ssh -N -L 3000:localhost:3000 box"))]
    Ssh(ssh::Arguments),
    /// Print Host blocks with which ssh, scp, rsync, git and editors reach sandboxes
    #[command(after_help = examples!("ssh-config box >> ~/.ssh/config", "ssh-config > ~/.ssh/towline"))]
    SshConfig(ssh::Config),
    /// Carry an SSH connection on standard input and output: the ProxyCommand of those blocks
    #[command(after_help = examples!("ssh-proxy 0b5e7c0e-8a57-4a5c-9d53-3f1c2a6e4b7d"))]
    SshProxy(ssh::Proxy),
    /// Bring a sandbox's ports to this machine's loopback
    #[command(after_help = examples!("forward box 3000", "forward box 8080:80 0:5432"))]
    Forward(forward::Arguments),
    /// List the ports that listen in a sandbox
    #[command(after_help = examples!("ports box"))]
    Ports(ports::Arguments),
    /// Print a link that opens a sandbox's port in a browser
    #[command(after_help = examples!("preview box", "preview box 5173 --ttl 2h --public", "preview box --list"))]
    Preview(preview::Arguments),
    /// Print the three variables that point E2B's SDKs at this frontend
    #[command(after_help = examples!("e2b-env > .env", "e2b-env --e2b-url https://e2b.example.com"))]
    E2bEnv(e2b::Env),
    /// Print a link that opens the console in a browser, logged in
    #[command(after_help = examples!("console", "console box"))]
    Console(console::Arguments),
    /// Create and revoke tokens
    #[command(subcommand, after_help = examples!("token create --instance box --scope files:read --ttl 1h", "token revoke --before now"))]
    Token(tokens::Command),
    /// Manage the public keys that may log in by SSH
    #[command(subcommand, after_help = examples!("ssh-key add ~/.ssh/id_ed25519.pub", "ssh-key list"))]
    SshKey(keys::Ssh),
    /// Manage join strings that many sandboxes can share
    #[command(subcommand, after_help = examples!("join-key create --label pool=ci --max-instances 50", "join-key list"))]
    JoinKey(keys::Join),
}

impl CommandLine {
    pub(crate) fn definition() -> clap::Command {
        with_local_paths(Self::command()).mut_subcommand("dev", settings::with_environment)
    }
}

/// Expands `~` in every path, since a shell leaves it alone in quotes and after `--flag=`.
fn with_local_paths(command: clap::Command) -> clap::Command {
    let is_path = |arg: &clap::Arg| arg.get_value_parser().type_id() == TypeId::of::<PathBuf>();
    command
        .mut_args(|arg| match is_path(&arg) {
            true => arg.value_parser(PathBufValueParser::new().try_map(local_path)),
            false => arg,
        })
        .mut_subcommands(with_local_paths)
}

impl ClientCommand {
    /// Whether it exits with the code of a command in the sandbox.
    pub(crate) fn passes_on_a_code(&self) -> bool {
        matches!(self, Self::Exec(_) | Self::Shell(_) | Self::Ssh(_))
    }

    pub(crate) async fn run(self, options: &Options) -> anyhow::Result<ExitCode> {
        let server = match self {
            Self::SshProxy(_) => Server::for_ssh_proxy(options)?,
            _ => Server::choose(options)?,
        };
        let client = &Client::new(server)?;
        let format = if options.json {
            Format::Json
        } else {
            Format::Text
        };
        match self {
            Self::Cp(it) => return it.run(client, format).await,
            Self::Ask(it) => return it.run(client, format).await,
            Self::Exec(it) => return it.run(client).await,
            Self::Shell(it) => return it.run(client).await,
            Self::Ssh(it) => it.run(client).await,
            Self::SshConfig(it) => it.run(client, format).await,
            Self::SshProxy(it) => it.run(client).await,
            Self::Create(it) => it.run(client, format).await,
            Self::List(it) => it.run(client, format).await,
            Self::Info(it) => it.run(client, format).await,
            Self::Renew(it) => it.run(client, format).await,
            Self::Rotate(it) => it.run(client, format).await,
            Self::Stop(it) => it.stop(client, format).await,
            Self::Start(it) => it.start(client, format).await,
            Self::Delete(it) => it.delete(client).await,
            Self::Gateway(it) => it.run(client, format).await,
            Self::Snapshot(it) => it.run(client, format).await,
            Self::Templates => snapshots::list_templates(client, format).await,
            Self::Top(it) => it.run(client, format).await,
            Self::Ps(it) => it.run(client, format).await,
            Self::Logs(it) => it.run(client, format).await,
            Self::Ls(it) => it.run(client, format).await,
            Self::Mkdir(it) => it.run(client).await,
            Self::Rm(it) => it.run(client).await,
            Self::Mv(it) => it.run(client).await,
            Self::Chmod(it) => it.run(client).await,
            Self::Watch(it) => it.run(client, format).await,
            Self::Forward(it) => it.run(client, format).await,
            Self::Ports(it) => it.run(client, format).await,
            Self::Preview(it) => it.run(client, format).await,
            Self::E2bEnv(it) => it.run(client, format).await,
            Self::Console(it) => it.run(client, format).await,
            Self::Token(it) => it.run(client, format).await,
            Self::SshKey(it) => it.run(client, format).await,
            Self::JoinKey(it) => it.run(client, format).await,
        }?;
        Ok(ExitCode::SUCCESS)
    }
}
