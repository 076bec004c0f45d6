//! The commands that look at a sandbox's files, or change them where they are.

use anyhow::{bail, ensure};
use indicatif::BinaryBytes;
use reqwest::Method;
use serde_json::Value;

use crate::client::{self, Client, Events, Request, has_reason};
use crate::output::{self, Format, cell, clean, text};
use crate::remote::Address;

#[derive(clap::Args)]
pub(crate) struct Ls {
    /// Also list what is in subdirectories
    #[arg(short = 'R', short_alias = 'r', long)]
    recursive: bool,
    /// Show modes, sizes and times
    #[arg(short, long)]
    long: bool,
    /// Hidden files are always listed
    #[arg(short = 'a', hide = true)]
    _all: bool,
    /// A relative path is under the workspace
    #[arg(value_name = "NAME:PATH")]
    path: String,
}

#[derive(clap::Args)]
pub(crate) struct Mkdir {
    /// Make missing parents too
    #[arg(short, long)]
    parents: bool,
    /// In octal, such as 750
    #[arg(short, long)]
    mode: Option<String>,
    #[arg(required = true, value_name = "NAME:PATH")]
    paths: Vec<Address>,
}

#[derive(clap::Args)]
pub(crate) struct Rm {
    /// Remove directories with all that is in them
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
    /// Pass over paths that do not exist
    #[arg(short, long)]
    force: bool,
    #[arg(required = true, value_name = "NAME:PATH")]
    paths: Vec<Address>,
}

#[derive(clap::Args)]
pub(crate) struct Mv {
    /// Replace what is at the destination
    #[arg(short, long)]
    force: bool,
    #[arg(value_name = "NAME:FROM")]
    from: Address,
    /// The new path, or a directory to move it into
    #[arg(value_name = "NAME:TO")]
    to: Address,
}

#[derive(clap::Args)]
pub(crate) struct Chmod {
    /// In octal, such as 644
    mode: String,
    #[arg(required = true, value_name = "NAME:PATH")]
    paths: Vec<Address>,
}

#[derive(clap::Args)]
pub(crate) struct Watch {
    /// Also watch subdirectories
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
    #[arg(value_name = "NAME:PATH")]
    path: Address,
}

impl Ls {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let typed = if self.path.contains(':') {
            self.path.clone()
        } else {
            format!("{}:", self.path)
        };
        let remote = typed
            .parse::<Address>()
            .map_err(anyhow::Error::msg)?
            .find(client)
            .await?;
        let root = match remote.path.starts_with('~') {
            true => text(&remote.stat().await?["path"]),
            false => remote.path.clone(),
        };
        let (mut after, mut unreadable) = (None, 0);
        loop {
            let page = remote
                .request(Method::GET, "list")
                .query(&[("recursive", self.recursive)])
                .query(&[("after", after)])
                .answer()
                .await?;
            after = page["next"].as_str().map(str::to_owned);
            for path in page["unreadable"].as_array().into_iter().flatten() {
                output::notice(&format!("cannot read {}", clean(&text(path))));
                unreadable += 1;
            }
            for item in client::list(page, "items") {
                format.print(&item, &self.line(&item, &root))?;
            }
            if after.is_none() {
                ensure!(
                    unreadable == 0,
                    "the listing leaves out what could not be read"
                );
                return Ok(());
            }
        }
    }

    fn line(&self, item: &Value, root: &str) -> String {
        let path = text(&item["path"]);
        let below = std::path::Path::new(&path)
            .strip_prefix(root)
            .ok()
            .and_then(|it| it.to_str())
            .filter(|it| !it.is_empty());
        let name = below.map_or_else(|| text(&item["name"]), str::to_owned);
        let (slash, size) = match item["is_directory"] == true {
            true => ("/", "-".to_owned()),
            false => (
                "",
                BinaryBytes(item["size"].as_u64().unwrap_or(0)).to_string(),
            ),
        };
        if !self.long {
            return name + slash;
        }
        let link = item["link_target"]
            .as_str()
            .map(|target| format!(" -> {target}"))
            .unwrap_or_default();
        format!(
            "{}  {size:>11}  {}  {name}{slash}{link}",
            text(&item["mode"]),
            cell("modified_time", &item["modified_time"])
        )
    }
}

impl Mkdir {
    pub(crate) async fn run(self, client: &Client) -> anyhow::Result<()> {
        for address in &self.paths {
            let request = address.find(client).await?.request(Method::POST, "mkdir");
            request
                .query(&[("recursive", self.parents)])
                .query(&[("mode", &self.mode)])
                .answer()
                .await?;
        }
        Ok(())
    }
}

impl Rm {
    pub(crate) async fn run(self, client: &Client) -> anyhow::Result<()> {
        // `box:$UNSET` must not take the workspace with it.
        if let Some(address) = self.paths.iter().find(|address| address.name().is_none()) {
            bail!("{address} does not end in a name, so nothing was removed; name what should go");
        }
        for address in &self.paths {
            let request = address
                .find(client)
                .await?
                .request(Method::POST, "remove")
                .query(&[("recursive", self.recursive)]);
            match request.begin_patiently().await {
                Err(error) if has_reason(&error, "path_not_found") && self.force => {}
                Err(error) if has_reason(&error, "not_empty") => {
                    bail!("{address} is not empty; add -r to remove it with all that is in it")
                }
                removed => drop(removed?),
            }
        }
        Ok(())
    }
}

impl Mv {
    pub(crate) async fn run(self, client: &Client) -> anyhow::Result<()> {
        let Some(name) = self.from.name() else {
            bail!(
                "{} does not end in a name; name what should move",
                self.from
            )
        };
        let (from, mut to) = (self.from.find(client).await?, self.to.find(client).await?);
        ensure!(
            from.instance.id == to.instance.id,
            "mv works within one sandbox; between two, use `towline cp {} - | towline cp - {}`",
            self.from,
            self.to
        );
        if to.path.ends_with('/') || to.is_directory().await? == Some(true) {
            to = to.join(name);
        }
        let request = from
            .request(Method::POST, "move")
            .query(&[("to", &to.path)])
            .query(&[("overwrite", self.force)]);
        match request.begin_patiently().await {
            Err(error) if has_reason(&error, "already_exists") && !self.force => {
                bail!("{} exists; add -f to replace it", to.path)
            }
            moved => moved.map(drop),
        }
    }
}

impl Chmod {
    pub(crate) async fn run(self, client: &Client) -> anyhow::Result<()> {
        for address in &self.paths {
            address
                .find(client)
                .await?
                .request(Method::POST, "chmod")
                .query(&[("mode", &self.mode)])
                .answer()
                .await?;
        }
        Ok(())
    }
}

impl Watch {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let request = self
            .path
            .find(client)
            .await?
            .request(Method::GET, "watch")
            .query(&[("recursive", self.recursive)]);
        let mut events = Events::new(request.begin().await?);
        output::note(&format!("Watching {}. Stop with Ctrl-C.", self.path));
        loop {
            let event = events.next().await?;
            format.print(
                &event,
                &format!("{:8}  {}", text(&event["type"]), text(&event["path"])),
            )?;
        }
    }
}
