//! The options of `create` that have the frontend start a container.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use towline_shared::api::Ttl;
use towline_shared::api::instances::NewInstance;
use towline_shared::api::launch::{
    AgentSpec, Launch, LaunchSettings, Probe, Probes, Rootfs, RuntimeSpec, TcpProbe,
};
use towline_shared::limits::MB;
use towline_shared::units::{parse_duration, parse_size};

use crate::options::parse_pair;

/// What a container starts from.
#[derive(clap::Args)]
#[group(id = "source")]
#[command(next_help_heading = "Launching a container")]
pub(super) struct Source {
    /// Have the frontend start a container from this image, and print the instance's ID
    #[arg(long, value_parser = NonEmpty::new())]
    image: Option<String>,
    /// The same with a template's settings, but for those that are given
    #[arg(long, value_parser = NonEmpty::new(), value_name = "NAME")]
    template: Option<String>,
    /// The same with a snapshot's files and settings. Its name or ID
    #[arg(long, value_parser = NonEmpty::new(), value_name = "NAME")]
    snapshot: Option<String>,
}

#[derive(clap::Args)]
#[group(id = "container", requires = "source")]
#[command(next_help_heading = "Launching a container")]
pub(super) struct Container {
    /// Whom everything runs as: NAME, UID or UID:GID
    #[arg(short, long)]
    user: Option<String>,
    /// Let a command or a file operation name another user, such as root
    #[arg(long)]
    switch_users: bool,
    /// Its limit in cores, such as 0.5 or 500m
    #[arg(long, value_parser = parse_cores, value_name = "CORES")]
    cpu: Option<u32>,
    /// Its limit on memory, such as 512MB
    #[arg(short, long, value_parser = parse_megabytes, value_name = "SIZE")]
    memory: Option<u32>,
    /// Its limit on processes and threads
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..), value_name = "N")]
    processes: Option<u32>,
    /// Its working directory
    #[arg(short, long, value_name = "DIR")]
    workspace: Option<String>,
    /// A variable to set. May be repeated
    #[arg(short, long, value_parser = parse_pair, value_name = "KEY=VALUE")]
    env: Vec<(String, String)>,
    /// A line for /bin/sh, run in the background at each start. May be repeated
    #[arg(long, value_name = "CMD")]
    cmd: Vec<String>,
    /// It counts as running only once this port accepts a connection
    #[arg(long, value_name = "PORT")]
    probe_port: Option<NonZeroU16>,
    /// The agent: a shell command, run in the workspace
    #[arg(long, value_name = "CMD")]
    agent: Option<String>,
    /// How to talk to the agent: text, jsonl or acp
    #[arg(long, value_name = "PROTOCOL")]
    agent_protocol: Option<String>,
    /// default, or none for only its loopback and its gateway
    #[arg(long)]
    network: Option<String>,
    /// Stop it after this long unused. The next request wakes it
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    idle_stop: Option<Duration>,
}

impl Source {
    pub(super) fn is_given(&self) -> bool {
        self.image.is_some() || self.template.is_some() || self.snapshot.is_some()
    }
}

/// The first of the given options that a frontend without templates would ignore.
pub(super) fn newer_option(source: &Source, container: &Container) -> Option<&'static str> {
    let options = [
        ("--template", source.template.is_some()),
        ("--snapshot", source.snapshot.is_some()),
        ("--idle-stop", container.idle_stop.is_some()),
        ("--network", container.network.is_some()),
        ("--switch-users", container.switch_users),
    ];
    let mut given = options.into_iter().filter(|&(_, is_given)| is_given);
    given.next().map(|(name, _)| name)
}

/// Holds only what was given, since anything else would override a template or a snapshot.
pub(super) fn request(source: Source, container: Container) -> serde_json::Result<NewInstance> {
    let in_shell = |line| vec!["/bin/sh".to_owned(), "-c".to_owned(), line];
    let cmds = Vec::from_iter(container.cmd.into_iter().map(in_shell));
    let runtime = RuntimeSpec {
        rootfs: Rootfs {
            imageurl: source.image.unwrap_or_default(),
            user: container.user,
        },
        cpu: container.cpu,
        memory: container.memory,
        processes: container.processes,
        cmds: Some(cmds).filter(|cmds| !cmds.is_empty()),
        probes: container.probe_port.map(|port| Probes {
            startup: Some(Probe {
                tcp_socket: Some(TcpProbe { port: Some(port) }),
            }),
        }),
        network: container.network,
        ..RuntimeSpec::default()
    };
    let is_empty = serde_json::to_value(&runtime)? == serde_json::to_value(RuntimeSpec::default())?;
    let (command, protocol) = (container.agent, container.agent_protocol);
    let has_agent = command.is_some() || protocol.is_some();
    let launch = Launch {
        runtime_spec: (!is_empty).then_some(runtime),
        settings: LaunchSettings {
            workspace: container.workspace,
            env_vars: Some(BTreeMap::from_iter(container.env)).filter(|env| !env.is_empty()),
            agent: has_agent.then_some(AgentSpec { command, protocol }),
            switch_users: container.switch_users.then_some(true),
        },
    };
    Ok(NewInstance {
        template: source.template,
        snapshot: source.snapshot,
        idle_stop: container.idle_stop.map(Ttl),
        rest: serde_json::from_value(serde_json::to_value(launch)?)?,
        ..NewInstance::default()
    })
}

/// In thousandths.
fn parse_cores(text: &str) -> Result<u32, &'static str> {
    let thousandths = match text.strip_suffix(['m', 'M']) {
        Some(thousandths) => thousandths.parse(),
        None => text.parse().map(|cores: f64| cores * 1000.0),
    };
    let thousandths = thousandths.ok().map(f64::round);
    let thousandths = thousandths.filter(|it| (1.0..=f64::from(u32::MAX)).contains(it));
    thousandths
        .map(|it| it as u32)
        .ok_or("expected a number of cores above zero, such as 2, 0.5 or 500m")
}

fn parse_megabytes(text: &str) -> Result<u32, String> {
    match parse_size(text)? {
        ..MB => Err("expected at least 1MB; a number without a unit is in bytes".to_owned()),
        bytes => u32::try_from(bytes.div_ceil(MB)).map_err(|_| "it is too large".to_owned()),
    }
}
