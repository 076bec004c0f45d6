//! The commands that look at a sandbox's files, or change them where they are.

use anyhow::{bail, ensure};
use indicatif::BinaryBytes;
use towline_shared::Reason;
use towline_shared::api::ModeText;
use towline_shared::api::files::{self, Item, Listing, WatchEvent};

use crate::client::{Client, Events, Received, field, has_reason};
use crate::output::{self, Format, clean, show, text};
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
            true => remote.stat().await?.get(field!(Item.path))?,
            false => remote.path.clone(),
        };
        let mut query = files::List {
            path: remote.path_text(),
            recursive: self.recursive,
            ..Default::default()
        };
        let mut unreadable = 0;
        loop {
            let mut page = remote
                .instance
                .call(files::LIST)
                .query(&query)
                .answer()
                .await?;
            query.after = page.get(field!(Listing.next))?;
            for path in page.list(field!(Listing.unreadable)) {
                output::notice(&format!("cannot read {}", clean(&text(path.json()))));
                unreadable += 1;
            }
            for item in page.list(field!(Listing.items)) {
                format.print(item.json(), &self.line(&item, &root)?)?;
            }
            if query.after.is_none() {
                ensure!(
                    unreadable == 0,
                    "the listing leaves out what could not be read"
                );
                return Ok(());
            }
        }
    }

    fn line(&self, item: &Received<Item>, root: &str) -> anyhow::Result<String> {
        let path = item.get(field!(Item.path))?;
        let below = std::path::Path::new(&path)
            .strip_prefix(root)
            .ok()
            .and_then(|it| it.to_str())
            .filter(|it| !it.is_empty());
        let name = below.map_or_else(|| item.get(field!(Item.name)), |it| Ok(it.to_owned()))?;
        let (slash, size) = match item.get(field!(Item.is_directory))? {
            true => ("/", "-".to_owned()),
            false => ("", BinaryBytes(item.get(field!(Item.size))?).to_string()),
        };
        if !self.long {
            return Ok(name + slash);
        }
        let link = item
            .get(field!(Item.link_target))?
            .map(|target| format!(" -> {target}"))
            .unwrap_or_default();
        Ok(format!(
            "{}  {size:>11}  {}  {name}{slash}{link}",
            show(item, field!(Item.mode)),
            show(item, field!(Item.modified_time))
        ))
    }
}

impl Mkdir {
    pub(crate) async fn run(self, client: &Client) -> anyhow::Result<()> {
        for address in &self.paths {
            let remote = address.find(client).await?;
            let query = files::Mkdir {
                path: remote.path_text(),
                mode: self.mode.clone().map(ModeText),
                recursive: self.parents,
            };
            remote
                .instance
                .call(files::MKDIR)
                .query(&query)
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
            let remote = address.find(client).await?;
            let query = files::Remove {
                path: remote.path_text(),
                recursive: self.recursive,
            };
            match remote
                .instance
                .call(files::REMOVE)
                .query(&query)
                .slow()
                .send()
                .await
            {
                Err(error) if has_reason(&error, Reason::PathNotFound) && self.force => {}
                Err(error) if has_reason(&error, Reason::NotEmpty) => {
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
        let query = files::Move {
            path: from.path_text(),
            to: to.path_text(),
            overwrite: self.force,
        };
        match from
            .instance
            .call(files::MOVE)
            .query(&query)
            .slow()
            .send()
            .await
        {
            Err(error) if has_reason(&error, Reason::AlreadyExists) && !self.force => {
                bail!("{} exists; add -f to replace it", to.path)
            }
            moved => moved.map(drop),
        }
    }
}

impl Chmod {
    pub(crate) async fn run(self, client: &Client) -> anyhow::Result<()> {
        for address in &self.paths {
            let remote = address.find(client).await?;
            let query = files::Chmod {
                path: remote.path_text(),
                mode: ModeText(self.mode.clone()),
            };
            remote
                .instance
                .call(files::CHMOD)
                .query(&query)
                .answer()
                .await?;
        }
        Ok(())
    }
}

impl Watch {
    pub(crate) async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let remote = self.path.find(client).await?;
        let query = files::Watch {
            path: remote.path_text(),
            recursive: self.recursive,
        };
        let mut events = Events::new(
            remote
                .instance
                .call(files::WATCH)
                .query(&query)
                .send()
                .await?,
        );
        output::note(&format!("Watching {}. Stop with Ctrl-C.", self.path));
        loop {
            let event = Received::<WatchEvent>::new(events.next().await?);
            let (change, path) = (
                show(&event, field!(WatchEvent.r#type)),
                show(&event, field!(WatchEvent.path)),
            );
            format.print(event.json(), &format!("{change:8}  {path}"))?;
        }
    }
}
