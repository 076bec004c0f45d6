//! `--update`: finding out what a copy's target lacks. Only the source is ever listed, so the work
//! does not grow with the target, and a sandbox learns nothing of a local one.

use std::io::{self, BufReader, Read, Write};

use anyhow::{Context, ensure};
use indicatif::ProgressBar;
use reqwest::Response;
use reqwest::header::CONTENT_TYPE;
use tokio::sync::oneshot;
use towline_shared::api::files::{self, AtDirectory};
use towline_shared::archive::{self, Compressor, Lister, Records, Selection, Target};

use super::body;
use crate::remote::Remote;

const MANIFEST_TYPE: &str = "application/octet-stream";

/// The sandbox compares one piece while the next is listed.
const PIECE: usize = 64 * 1024;

/// The manifest of what `target` lacks of `source`.
pub(super) async fn missing_there(
    source: Selection,
    target: &Remote,
    gzip: bool,
) -> anyhow::Result<Vec<u8>> {
    let (listed, manifest) = oneshot::channel();
    let produce = move |body: &mut body::Outgoing| {
        let (mut lister, mut all) = (Lister::new(source), Vec::new());
        write_to(body, gzip, |out| {
            while !lister.is_done() {
                let piece = lister.next_chunk(PIECE)?;
                out.write_all(&piece).and_then(|()| out.flush())?;
                all.extend(piece);
            }
            Ok(())
        })?;
        let _ = listed.send(all);
        Ok(())
    };
    let call = target.instance.call(files::COMPARE);
    let call = call.query(&at(target, gzip));
    let call = call.header(CONTENT_TYPE, MANIFEST_TYPE);
    let response = body::send(call, &ProgressBar::hidden(), produce).await?;
    let manifest = manifest.await;
    let manifest = manifest.context("the sandbox answered before the end")?;
    body::receive(response, move |body| chosen(&manifest, plain(body)?)).await
}

/// The manifest of what `target` lacks of the one that is in `response`.
pub(super) async fn missing_here(
    response: Response,
    mut target: Target,
) -> anyhow::Result<Vec<u8>> {
    body::receive(response, move |body| {
        let (mut records, mut missing) = (Records::new(plain(body)?), Vec::new());
        while let Some(record) = records.read()? {
            if !target.has(&record)? {
                missing.extend(record.bytes);
            }
        }
        Ok(missing)
    })
    .await
}

pub(super) async fn request_archive(
    source: &Remote,
    manifest: Vec<u8>,
    gzip: bool,
) -> anyhow::Result<Response> {
    let call = source.instance.call(files::PACK_LISTED);
    let call = call.query(&at(source, gzip));
    let call = call.header(CONTENT_TYPE, MANIFEST_TYPE);
    let produce =
        move |body: &mut body::Outgoing| Ok(write_to(body, gzip, |out| out.write_all(&manifest))?);
    body::send(call, &ProgressBar::hidden(), produce).await
}

/// An answer may only choose among the records that were `offered`. Otherwise a sandbox could ask
/// for a file that was left out.
fn chosen(offered: &[u8], answer: impl io::BufRead) -> anyhow::Result<Vec<u8>> {
    let (mut offered, mut answer) = (Records::new(offered), Records::new(answer));
    let mut chosen = Vec::new();
    while let Some(wanted) = answer.read()? {
        let mut is_offered = false;
        while !is_offered && let Some(record) = offered.read()? {
            is_offered = record.bytes == wanted.bytes;
        }
        ensure!(
            is_offered,
            "the sandbox asks for a file that was not offered"
        );
        chosen.extend(wanted.bytes);
    }
    Ok(chosen)
}

fn at(directory: &Remote, gzip: bool) -> AtDirectory {
    let path = directory.path_text();
    AtDirectory { path, gzip }
}

fn plain<'a>(body: impl Read + 'a) -> io::Result<impl io::BufRead + 'a> {
    archive::decompressed(body).map(BufReader::new)
}

fn write_to(
    body: &mut body::Outgoing,
    gzip: bool,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    if !gzip {
        return write(body);
    }
    let mut compressor = Compressor::new(body)?;
    write(&mut compressor)?;
    compressor.finish().map(drop)
}
