//! The options and values that several subcommands take.

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct Options {
    /// The frontend, or `dev` for a running `towline dev` [default: TOWLINE_URL, else the login, else dev]
    #[arg(long, global = true)]
    pub(crate) url: Option<String>,
    /// The token. Other users can see arguments, so prefer TOWLINE_TOKEN or `towline login`
    #[arg(long, global = true)]
    pub(crate) token: Option<String>,
    /// Print data as JSON, one object to a line
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

/// `KEY=VALUE`.
pub(crate) fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or("expected KEY=VALUE")
}
