//! Settings from a flag, else `TOWLINE_*`, else a TOML file, else the default.
//!
//! A clap struct is the one definition of each setting. The field `turn_timeout` is the flag
//! `--turn-timeout`, the variable `TOWLINE_TURN_TIMEOUT` and the key `turn_timeout`. The file's
//! values become the flags' defaults, so all three go through the same parser.

use std::any::TypeId;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::builder::{
    BoolishValueParser, PathBufValueParser, RangedU64ValueParser, TypedValueParser,
};
use clap::{Arg, ArgAction, Command, Parser, value_parser};

const CONFIG: &str = "config";

/// Reads `T` for this process, and adds `--config` to it. Subcommands see the same file, for the
/// settings marked `global`. A bad flag or variable ends the process with clap's message.
pub fn load<T: Parser>() -> anyhow::Result<T> {
    let config = Arg::new(CONFIG)
        .long(CONFIG)
        .global(true)
        .help_heading(None)
        .value_name("FILE")
        .value_parser(value_parser!(PathBuf))
        .help("A TOML file of settings, each named as its flag is, with underscores");
    let mut command = with_environment(T::command().arg(config));
    let first_pass = command.clone().get_matches();
    if let Some(file) = first_pass.get_one::<PathBuf>(CONFIG) {
        command = with_file(command, file)
            .with_context(|| format!("cannot use the settings in {}", file.display()))?;
    }
    Ok(T::from_arg_matches(&command.get_matches())?)
}

/// Gives each flag of `command`, but not those of its subcommands, its `TOWLINE_*` variable.
/// No shell expands a variable, so paths get `~` expanded here.
pub fn with_environment(command: Command) -> Command {
    command.mut_args(|mut arg| {
        if arg.get_value_parser().type_id() == TypeId::of::<PathBuf>() {
            arg = arg.value_parser(PathBufValueParser::new().try_map(expand_home));
        }
        let variable = format!("TOWLINE_{}", arg.get_id().as_str().to_ascii_uppercase());
        // Templates often set a variable to nothing when they mean to leave it out.
        if std::env::var_os(&variable).is_some_and(|value| value.is_empty()) {
            return arg;
        }
        let arg = arg.env(variable).hide_env_values(true);
        match arg.get_action() {
            ArgAction::SetTrue => arg.value_parser(BoolishValueParser::new()),
            _ => arg,
        }
    })
}

fn with_file(mut command: Command, file: &Path) -> anyhow::Result<Command> {
    // TOML drops a BOM, but keeps the carriage returns in a multi-line string.
    let text = std::fs::read_to_string(file)?.replace("\r\n", "\n");
    let table: toml::Table = text.parse()?;
    for (key, value) in table {
        let id = key.to_ascii_lowercase().replace('-', "_");
        let is_setting = |arg: &&Arg| arg.get_id() == &id && id != CONFIG;
        let Some(arg) = command.get_arguments().find(is_setting) else {
            bail!(
                "unknown setting `{key}`; `{} --help` lists them",
                command.get_name()
            );
        };
        let values = checked(arg, value).with_context(|| format!("invalid `{key}`"))?;
        command = command.mut_arg(id, |arg| arg.default_values(values));
    }
    Ok(command)
}

/// The value as the text of a flag, once `arg`'s own parser has accepted it.
fn checked(arg: &Arg, value: toml::Value) -> anyhow::Result<Vec<String>> {
    let items = match (value, arg.get_action()) {
        (toml::Value::Array(items), ArgAction::Append) => items,
        (single, _) => vec![single],
    };
    let probe = Arg::new("value")
        .value_parser(arg.get_value_parser().clone())
        .allow_hyphen_values(true);
    let mut probe = Command::new("probe").arg(probe);
    let check = |item| {
        let text = match item {
            toml::Value::String(text) => text,
            toml::Value::Integer(number) => number.to_string(),
            toml::Value::Float(number) => number.to_string(),
            toml::Value::Boolean(flag) => flag.to_string(),
            other => bail!("expected one value, found {}", other.type_str()),
        };
        match probe.try_get_matches_from_mut(["probe", "--", &text]) {
            Ok(_) => Ok(text),
            Err(error) => match std::error::Error::source(&error) {
                Some(cause) => bail!("{text:?}: {cause}"),
                None => bail!("{text:?} is not a value that it takes; see --help"),
            },
        }
    };
    items.into_iter().map(check).collect()
}

/// `path` with the home directory in place of a leading `~`.
pub fn expand_home(path: PathBuf) -> Result<PathBuf, &'static str> {
    if !path.as_os_str().as_encoded_bytes().starts_with(b"~") {
        return Ok(path);
    }
    let rest = path.strip_prefix("~").map_err(|_| {
        "`~NAME` is not expanded; give the whole path, or start with ./ for a name that has a `~`"
    })?;
    let home = std::env::home_dir().filter(|home| home.is_absolute());
    let home =
        home.ok_or("there is no home directory for `~`; set HOME, or give the whole path")?;
    Ok(home.join(rest).components().collect())
}

/// `~/.local/state/towline`, or wherever `XDG_STATE_HOME` moves it.
pub fn state_home() -> Option<PathBuf> {
    home("XDG_STATE_HOME", ".local/state")
}

/// `~/.config/towline`, or wherever `XDG_CONFIG_HOME` moves it.
pub fn config_home() -> Option<PathBuf> {
    home("XDG_CONFIG_HOME", ".config")
}

fn home(variable: &str, default: &str) -> Option<PathBuf> {
    let moved = std::env::var_os(variable).map(PathBuf::from);
    let moved = moved.filter(|path| path.is_absolute());
    let base = moved.or_else(|| Some(std::env::home_dir()?.join(default)))?;
    Some(base.join("towline"))
}

/// An address to listen on. A name is resolved, and its first address taken.
pub fn parse_listen(text: &str) -> Result<SocketAddr, &'static str> {
    let first = text
        .to_socket_addrs()
        .ok()
        .and_then(|mut found| found.next());
    first.ok_or("expected an address and a port, such as 127.0.0.1:8888 or [::]:8888")
}

/// The parser of a count.
pub fn at_least_one() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=u64::from(u32::MAX))
}
