//! A source or a target as it was typed, and finding many of them with few requests.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::client::Client;
use crate::output;
use crate::remote::{Address, Remote, local_path};

#[derive(Clone)]
pub(super) enum Place {
    Standard,
    Local(PathBuf),
    Sandbox(Address),
}

/// The roots and the workspaces that have been found.
#[derive(Default)]
pub(super) struct Finder(RefCell<HashMap<(String, Start), Remote>>);

/// What a path starts from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Start {
    Root,
    Workspace,
}

impl Finder {
    pub(super) async fn find(&self, client: &Client, address: &Address) -> anyhow::Result<Remote> {
        let Some(start) = Start::of(address) else {
            return address.find(client).await;
        };
        if let Some(known) = self.known(address) {
            return Ok(known);
        }
        let path = match start {
            Start::Root => "/",
            Start::Workspace => "",
        };
        let base = Address {
            instance: address.instance.clone(),
            path: path.to_owned(),
        };
        let found = base.find(client).await?;
        let remote = start.follow(&found, address);
        self.0.borrow_mut().insert((base.instance, start), found);
        Ok(remote)
    }

    /// `None` if it would take a request.
    pub(super) fn known(&self, address: &Address) -> Option<Remote> {
        let (start, bases) = (Start::of(address)?, self.0.borrow());
        let base = bases.get(&(address.instance.clone(), start))?;
        Some(start.follow(base, address))
    }
}

impl Start {
    /// `None` for a path that may begin with a user's home or with a file's name.
    fn of(address: &Address) -> Option<Self> {
        match address.path.as_bytes() {
            [b'/', ..] | [b'~'] | [b'~', b'/', ..] => Some(Self::Root),
            [b'~', ..] => None,
            _ => Some(Self::Workspace),
        }
    }

    fn follow(self, base: &Remote, address: &Address) -> Remote {
        match self {
            Self::Root => Remote {
                instance: base.instance.clone(),
                path: address.path.clone(),
            },
            Self::Workspace => base.join(&address.path),
        }
    }
}

impl Place {
    pub(super) fn name(&self) -> String {
        output::clean(&match self {
            Self::Standard => "standard input".to_owned(),
            Self::Local(path) => path.display().to_string(),
            Self::Sandbox(address) => address.to_string(),
        })
    }
}

/// As in `scp`, a colon before any slash marks the other side.
pub(super) fn place() -> impl TypedValueParser<Value = Place> {
    OsStringValueParser::new().try_map(|word| {
        let text = word.to_string_lossy();
        match text.split_once(':') {
            _ if text == "-" => Ok(Place::Standard),
            _ if text.is_empty() => Err("the path is empty"),
            Some((name, _)) if !name.is_empty() && !name.contains('/') => word
                .to_str()
                .ok_or("a path in a sandbox must be UTF-8")?
                .parse()
                .map(Place::Sandbox),
            _ => local_path(word.into()).map(Place::Local),
        }
    })
}
