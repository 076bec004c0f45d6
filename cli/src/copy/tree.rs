//! A directory, as one archive. After a cut it is sent again, over what has arrived.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use indicatif::ProgressBar;
use reqwest::Response;
use tokio::sync::oneshot;
use towline_shared::Reason;
use towline_shared::api::files::{self, Manifest, Pack, Unpack, Unpacked};
use towline_shared::api::header::FILTERED;
use towline_shared::archive::{self, Compressor, Filter, ReportTo, Rules, Selection};
use towline_shared::units::parse_size;

use super::compress::Compress;
use super::progress::{Progress, set_total};
use super::{body, update};
use crate::client::{Call, has_reason, header, read_json};
use crate::output;
use crate::remote::Remote;

const TEE_BUFFER: usize = 128 * 1024;

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Options {
    /// Leave out of a directory what git ignores, and .git
    #[arg(long, requires = "recursive")]
    gitignore: bool,
    /// Leave out of a directory what matches, written as in .gitignore. !GLOB brings back. Repeatable
    #[arg(long, requires = "recursive", value_name = "GLOB")]
    exclude: Vec<String>,
    /// Of a directory, send only the files whose size, time or mode differs. Nothing is deleted
    #[arg(long, requires = "recursive")]
    update: bool,
    /// When a directory travels gzipped. auto is unless the sandbox answers within 5 ms
    #[arg(long, value_enum, default_value = "auto", value_name = "WHEN")]
    compress: Compress,
    /// The most that a directory from a sandbox may unpack to
    #[arg(long, default_value = "64GB", value_parser = parse_size, value_name = "SIZE")]
    max_size: u64,
}

impl Options {
    /// Refuses what cannot be honoured for a tar on standard input or output.
    pub(super) fn check(&self, reads_stdin: bool, writes_stdout: bool) -> anyhow::Result<()> {
        ensure!(
            !(self.update && (reads_stdin || writes_stdout)),
            "--update compares two directories, so neither side can be -"
        );
        ensure!(
            !reads_stdin || (!self.gitignore && self.exclude.is_empty()),
            "a tar on standard input is sent as it is, so it takes no --gitignore or --exclude"
        );
        self.filter().map(drop)
    }

    pub(super) fn check_source(&self, is_directory: bool) -> anyhow::Result<()> {
        ensure!(
            is_directory || !self.update,
            "--update is for directories; copy this file without it, or all of its directory as DIRECTORY/."
        );
        Ok(())
    }

    pub(super) async fn upload(
        &self,
        source: &Path,
        target: &Remote,
        progress: &Progress,
    ) -> anyhow::Result<()> {
        let filter = self.filter()?;
        let attempt = async || {
            progress.start_at(0);
            let mut listed = None;
            if self.update {
                let gzip = self.compress.seems_to_apply_to(target);
                let missing =
                    update::missing_there(Selection::tree(source, &filter)?, target, gzip).await?;
                if missing.is_empty() {
                    return Ok(None);
                }
                listed = Some(Bytes::from(missing));
            }
            let select = || match &listed {
                Some(listed) => Ok(Selection::listed(source, io::Cursor::new(listed.clone()))),
                None => Selection::tree(source, &filter),
            };
            if !progress.bar.is_hidden() {
                let (selection, bar) = (select()?, progress.bar.clone());
                std::thread::spawn(move || set_total(&bar, selection.packed_size()));
            }
            let is_gzip = self.compress.applies_to(target).await;
            let (selection, (packed, report)) = (select()?, oneshot::channel());
            let bar = progress.bar.clone();
            let produce = move |body: &mut body::Outgoing| {
                let pack = |out: &mut dyn Write| archive::pack(selection, out, ReportTo::Caller);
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
            report
                .await
                .map(Some)
                .context("the sandbox answered before the end")
        };
        let Some(report) = progress.with_retries(attempt).await? else {
            return Ok(());
        };
        warn(&report.warnings(), progress);
        match report.failure() {
            Some(failure) => bail!("the copy is incomplete: {failure}"),
            None => Ok(()),
        }
    }

    /// `begun` is the answer of a [`Self::begin_download`] that has been made already.
    pub(super) async fn download(
        &self,
        source: &Remote,
        mut begun: Option<Response>,
        target: &Path,
        progress: &Progress,
    ) -> anyhow::Result<()> {
        let rules = Rules {
            max_size: self.max_size,
            keeps_special_bits: false,
            filter: self.filter()?,
        };
        let attempt = async || {
            let mut response = match begun.take() {
                Some(response) => response,
                None => self.begin_download(source).await?,
            };
            progress.start_at(0);
            if self.update {
                let here = archive::Target::new(target, rules.filter.clone());
                let missing = update::missing_here(response, here).await?;
                if missing.is_empty() {
                    return Ok(archive::Unpacked::default());
                }
                let gzip = self.compress.applies_to(source).await;
                response = update::request_archive(source, missing, gzip).await?;
            }
            let (bar, target, rules) = (progress.bar.clone(), target.to_owned(), rules.clone());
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
        &self,
        source: &Remote,
        out: impl Write + Send + 'static,
        progress: &Progress,
    ) -> anyhow::Result<()> {
        let response = self.begin_download(source).await?;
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

    /// Asks for the archive, or with `--update` for its manifest.
    pub(super) async fn begin_download(&self, source: &Remote) -> anyhow::Result<Response> {
        if self.update {
            let query = Manifest {
                path: source.path_text(),
                gzip: self.compress.seems_to_apply_to(source),
                gitignore: self.gitignore,
                exclude: Some(self.patterns()),
            };
            return source
                .instance
                .call(files::MANIFEST)
                .query(&query)
                .send()
                .await;
        }
        let gzip = self.compress.applies_to(source).await;
        // With `partial`, what cannot be read is named in the archive, and the connection stays whole.
        let request = |partial| {
            source.instance.call(files::PACK).query(&Pack {
                path: source.path_text(),
                gzip,
                partial,
                gitignore: self.gitignore,
                exclude: Some(self.patterns()),
            })
        };
        let response = match request(true).send().await {
            Err(error) if has_reason(&error, Reason::ExecutorTooOld) => request(false).send().await,
            response => response,
        }?;
        ensure!(
            self.filter()?.is_empty() || header(&response, FILTERED).is_some(),
            "this frontend is too old for --gitignore and --exclude; upgrade it"
        );
        Ok(response)
    }

    fn filter(&self) -> anyhow::Result<Filter> {
        Filter::new(self.gitignore, &self.patterns()).map_err(anyhow::Error::msg)
    }

    fn patterns(&self) -> String {
        self.exclude.join("\n")
    }
}

pub(super) fn unpack_call(target: &Remote) -> Call<Unpack, (), Unpacked> {
    target.instance.call(files::UNPACK).query(&Unpack {
        path: target.path_text(),
        ..Default::default()
    })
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
