//! What a copy needs to send only what differs: listing a directory, comparing one with a
//! manifest, and packing what a manifest names.

use std::io::{self, BufReader, ErrorKind, Read, Write};

use bytes::Bytes;
use futures_util::Stream;
use towline_shared::api::files::{AtDirectory, Manifest};
use towline_shared::archive::{
    self, Lister, MAX_MANIFEST, Packer, Record, Records, ReportTo, Selection, Target,
};
use towline_shared::{ApiError, Reason, body};

use super::incoming::consume;
use super::outgoing::{Archive, Source};
use super::pack::{check_directory, select};
use crate::files::AbsolutePath;
use crate::memory::{Spool, Spooled};
use crate::users::User;

pub(crate) async fn list(request: Manifest, user: User) -> Result<Archive, ApiError> {
    let root = AbsolutePath::resolve(&request.path.0, &user).await?;
    let (path, gzip) = (root.clone(), request.gzip);
    let select = move || select(&path, request.gitignore, request.exclude.as_deref());
    let lister = Lister::new(user.spawn_blocking(select).await??);
    Archive::start(&root, Source::Listing(Box::new(lister)), gzip, user)
}

/// Answers with the records of `manifest` that the directory lacks, or has otherwise.
pub(crate) async fn compare(
    request: AtDirectory,
    user: User,
    manifest: impl Stream<Item = io::Result<Bytes>> + Send + Unpin + 'static,
) -> Result<Archive, ApiError> {
    let root = AbsolutePath::resolve(&request.path.0, &user).await?;
    let mut target = Target::new(&root, archive::Filter::default());
    let lacks = move |record: &Record<'_>| target.has(record).map(|has| !has);
    let differing = receive(manifest, &user, lacks).await?;
    Archive::start(&root, Source::Records(differing), request.gzip, user)
}

pub(crate) async fn pack_listed(
    request: AtDirectory,
    user: User,
    manifest: impl Stream<Item = io::Result<Bytes>> + Send + Unpin + 'static,
) -> Result<Archive, ApiError> {
    let root = AbsolutePath::resolve(&request.path.0, &user).await?;
    let (path, listed) = (root.clone(), receive(manifest, &user, |_| Ok(true)).await?);
    user.spawn_blocking(move || check_directory(&path))
        .await??;
    let selection = Selection::listed(&root, BufReader::new(listed));
    let source = Source::Tar {
        packer: Box::new(Packer::new(selection, ReportTo::Reader)),
        may_be_partial: true,
    };
    Archive::start(&root, source, request.gzip, user)
}

/// The records that are wanted. No answer begins before its request has ended, which few clients
/// and proxies could take.
async fn receive(
    manifest: impl Stream<Item = io::Result<Bytes>> + Send + Unpin + 'static,
    user: &User,
    mut is_wanted: impl FnMut(&Record<'_>) -> io::Result<bool> + Send + 'static,
) -> Result<Spooled, ApiError> {
    let keep = move |input: &mut dyn Read| {
        let plain = archive::decompressed(input).map_err(refusal)?;
        let (mut records, mut kept) = (Records::new(BufReader::new(plain)), Spool::new());
        while let Some(record) = records.read().map_err(refusal)? {
            if is_wanted(&record).map_err(refusal)? {
                kept.write_all(record.bytes).map_err(Spool::failure)?;
            }
        }
        Ok(kept.finish())
    };
    consume(manifest, user.clone(), MAX_MANIFEST, refusal, keep).await
}

fn refusal(cause: io::Error) -> ApiError {
    match cause.kind() {
        ErrorKind::FileTooLarge => body::too_large(MAX_MANIFEST),
        ErrorKind::AlreadyExists => ApiError::new(Reason::AlreadyExists, cause.to_string()),
        // That is the kind of the body's own errors.
        ErrorKind::Other => body::incomplete(cause),
        _ => ApiError::new(Reason::InvalidManifest, cause.to_string()),
    }
}
