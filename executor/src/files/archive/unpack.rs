//! Merging a stream of chunks into a directory.

use std::io::{self, ErrorKind, Read};

use bytes::Bytes;
use futures_util::Stream;
use towline_shared::api::files::{Unpack, Unpacked};
use towline_shared::archive::{self, Error, Filter, Rules};
use towline_shared::limits::MB;
use towline_shared::{ApiError, Reason};

use super::incoming::consume;
use crate::files::{AbsolutePath, OnPath, Settings};
use crate::users::User;

pub(crate) async fn unpack(
    settings: &Settings,
    request: Unpack,
    user: User,
    chunks: impl Stream<Item = io::Result<Bytes>> + Send + Unpin + 'static,
) -> Result<Unpacked, ApiError> {
    let path = AbsolutePath::resolve(&request.path.0, &user).await?;
    let (target, max_size) = (path.clone(), settings.max_archive_size);
    let rules = Rules {
        max_size,
        keeps_special_bits: true,
        filter: Filter::default(),
    };
    // Padding, long names and extended headers make a tar larger than what it unpacks to.
    let max_spooled = max_size.saturating_add(MB).saturating_mul(4);
    let refusal = |cause: io::Error| match cause.kind() {
        ErrorKind::FileTooLarge => ApiError::too_large(Error::TooLarge(max_size).to_string()),
        _ => ApiError::new(Reason::InvalidArchive, Error::Invalid(cause).to_string()),
    };
    let work = move |input: &mut dyn Read| archive::unpack(input, &target, rules).or_else(refuse);
    let unpacked = consume(chunks, user, max_spooled, refusal, work).await?;
    Ok(Unpacked {
        success: true,
        path: path.to_string_lossy().into_owned(),
        files: unpacked.files,
        size: unpacked.size,
    })
}

fn refuse<T>(error: Error) -> Result<T, ApiError> {
    match error {
        Error::Refused(..) => Err(ApiError::new(Reason::UnsafeEntry, error.to_string())),
        Error::Invalid(_) | Error::Incomplete(_) => {
            Err(ApiError::new(Reason::InvalidArchive, error.to_string()))
        }
        Error::TooLarge(_) => Err(ApiError::too_large(error.to_string())),
        Error::Disk(path, cause) => Err(cause).on("write", &path),
    }
}
