//! A directory, as one archive. After a cut it is sent again, over what has arrived.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use indicatif::ProgressBar;
use reqwest::Response;
use tokio::sync::oneshot;
use towline_shared::Reason;
use towline_shared::api::files::{self, Pack, Unpack, Unpacked};
use towline_shared::archive::{self, Compressor, ReportTo, Rules};
use walkdir::WalkDir;

use super::body;
use super::progress::{Progress, set_total};
use crate::client::{Call, has_reason, read_json};
use crate::output;
use crate::remote::Remote;

const BLOCK: u64 = 512;
const TEE_BUFFER: usize = 128 * 1024;

/// A sandbox that answers sooner is on a local network, which carries bytes faster than gzip
/// shrinks them.
const NEAR: Duration = Duration::from_millis(5);

/// A near sandbox may take this long once if a machine is busy, so it gets a few more chances.
const DOUBTFUL: Range<Duration> = NEAR..Duration::from_millis(25);
const CHANCES: usize = 3;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Compress {
    Auto,
    Always,
    Never,
}

impl Compress {
    async fn applies_to(self, remote: &Remote) -> bool {
        match self {
            Self::Auto => !is_near(remote).await,
            Self::Always => true,
            Self::Never => false,
        }
    }
}

async fn is_near(remote: &Remote) -> bool {
    let quickest = || remote.instance.round_trip().unwrap_or(Duration::MAX);
    for _ in 0..CHANCES {
        if !DOUBTFUL.contains(&quickest()) || remote.is_directory().await.is_err() {
            break;
        }
    }
    quickest() < NEAR
}

pub(super) async fn upload(
    source: &Path,
    target: &Remote,
    compress: Compress,
    progress: &Progress,
) -> anyhow::Result<()> {
    if !progress.bar.is_hidden() {
        let (root, bar) = (source.to_owned(), progress.bar.clone());
        std::thread::spawn(move || set_total(&bar, packed_size(&root)));
    }
    let is_gzip = compress.applies_to(target).await;
    let attempt = async || {
        progress.start_at(0);
        let (root, (packed, report)) = (source.to_owned(), oneshot::channel());
        let bar = progress.bar.clone();
        let produce = move |body: &mut body::Outgoing| {
            let pack = |out: &mut dyn Write| archive::pack(&root, out, ReportTo::Caller);
            let report = if is_gzip {
                let mut gzip = Compressor::new(body)?;
                let report = pack(&mut bar.wrap_write(&mut gzip))?;
                gzip.finish()?;
                report
            } else {
                pack(body)?
            };
            let _ = packed.send(report);
            Ok(())
        };
        // The bar counts the tar's bytes, and not what they shrink to.
        let sent = match is_gzip {
            true => ProgressBar::hidden(),
            false => progress.bar.clone(),
        };
        read_json(body::send(unpack_call(target), &sent, produce).await?).await?;
        report.await.context("the sandbox answered before the end")
    };
    let report = progress.with_retries(attempt).await?;
    warn(&report.warnings(), progress);
    match report.failure() {
        Some(failure) => bail!("the copy is incomplete: {failure}"),
        None => Ok(()),
    }
}

pub(super) fn unpack_call(target: &Remote) -> Call<Unpack, (), Unpacked> {
    target.instance.call(files::UNPACK).query(&Unpack {
        path: target.path_text(),
        ..Default::default()
    })
}

/// `begun` is the answer of a [`request_archive`] that has been made already.
pub(super) async fn download(
    source: &Remote,
    mut begun: Option<Response>,
    compress: Compress,
    target: &Path,
    max_size: u64,
    progress: &Progress,
) -> anyhow::Result<()> {
    let attempt = async || {
        let response = match begun.take() {
            Some(response) => response,
            None => request_archive(source, compress).await?,
        };
        progress.start_at(0);
        let bar = progress.bar.clone();
        let (target, rules) = (
            target.to_owned(),
            Rules {
                max_size,
                keeps_special_bits: false,
            },
        );
        body::receive(response, move |body| {
            let tar = bar.wrap_read(archive::decompressed(body)?);
            Ok(archive::unpack(tar, &target, rules)?)
        })
        .await
    };
    warn(&progress.with_retries(attempt).await?.warnings, progress);
    Ok(())
}

/// The archive itself. It is read on its way through, for what its packer reports.
pub(super) async fn stream(
    source: &Remote,
    compress: Compress,
    out: impl Write + Send + 'static,
    progress: &Progress,
) -> anyhow::Result<()> {
    let response = request_archive(source, compress).await?;
    let bar = progress.bar.clone();
    let warnings = body::receive(response, move |body| {
        let input = bar.wrap_read(archive::decompressed(body)?);
        let mut tee = BufReader::with_capacity(TEE_BUFFER, Tee { input, out });
        let checked = match archive::check(&mut tee) {
            Err(archive::Error::Invalid(cause)) if cause.kind() == ErrorKind::BrokenPipe => {
                return Err(cause.into());
            }
            checked => checked,
        };
        let rest = io::copy(&mut tee, &mut io::sink());
        let warnings = checked?;
        rest?;
        Ok(warnings)
    });
    warn(&warnings.await?, progress);
    Ok(())
}

/// With `partial`, what cannot be read is named in the archive, and the connection stays whole.
pub(super) async fn request_archive(
    source: &Remote,
    compress: Compress,
) -> anyhow::Result<Response> {
    let gzip = compress.applies_to(source).await;
    let request = |partial| {
        source.instance.call(files::PACK).query(&Pack {
            path: source.path_text(),
            gzip,
            partial,
        })
    };
    match request(true).send().await {
        Err(error) if has_reason(&error, Reason::ExecutorTooOld) => request(false).send().await,
        response => response,
    }
}

fn warn(warnings: &[String], progress: &Progress) {
    for warning in warnings {
        let line = format!("towline: warning: {}", output::clean(warning));
        progress.bar.suspend(|| output::notice(&line));
    }
}

/// Writes all that is read from it to `out`.
struct Tee<R, W> {
    input: R,
    out: W,
}

impl<R: Read, W: Write> Read for Tee<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.out.write_all(&buffer[..count])?;
        Ok(count)
    }
}

/// An estimate, for the progress bar.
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
