//! A directory, as one archive. After a cut it is sent again, over what has arrived.

use std::io::{self, Write};
use std::path::Path;

use reqwest::Method;
use towline_shared::archive::{self, Rules};
use walkdir::WalkDir;

use super::body;
use super::progress::{Progress, set_total};
use crate::client::{Request, read_json};
use crate::remote::Remote;

const BLOCK: u64 = 512;

pub(super) async fn upload(
    source: &Path,
    target: &Remote,
    progress: &Progress,
) -> anyhow::Result<()> {
    if !progress.bar.is_hidden() {
        let (root, bar) = (source.to_owned(), progress.bar.clone());
        std::thread::spawn(move || set_total(&bar, packed_size(&root)));
    }
    let attempt = async || {
        progress.start_at(0);
        let root = source.to_owned();
        let response = body::send(
            target.request(Method::PUT, "archive"),
            &progress.bar,
            move |body| Ok(archive::pack(&root, body)?),
        )
        .await?;
        read_json(response).await.map(drop)
    };
    progress.persist(attempt).await
}

pub(super) async fn download(
    source: &Remote,
    target: &Path,
    max_size: u64,
    progress: &Progress,
) -> anyhow::Result<()> {
    let attempt = async || {
        let response = source.request(Method::GET, "archive").begin().await?;
        progress.start_at(0);
        let (target, rules) = (
            target.to_owned(),
            Rules {
                max_size,
                keeps_special_bits: false,
            },
        );
        body::receive(response, &progress.bar, move |body| {
            Ok(archive::unpack(body, &target, rules).map(drop)?)
        })
        .await
    };
    progress.persist(attempt).await
}

/// The archive itself.
pub(super) async fn stream(
    source: &Remote,
    mut out: impl Write + Send + 'static,
    progress: &Progress,
) -> anyhow::Result<()> {
    let response = source.request(Method::GET, "archive").begin().await?;
    body::receive(response, &progress.bar, move |body| {
        Ok(io::copy(body, &mut out).map(drop)?)
    })
    .await
}

/// Near enough for a bar.
fn packed_size(root: &Path) -> u64 {
    let entries = WalkDir::new(root)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.metadata().ok());
    entries
        .map(|it| {
            BLOCK
                + if it.is_file() {
                    it.len().next_multiple_of(BLOCK)
                } else {
                    0
                }
        })
        .sum()
}
