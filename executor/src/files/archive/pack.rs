//! A directory as a tar.

use std::path::Path;
use std::time::Duration;

use towline_shared::api::files::Pack;
use towline_shared::archive::{self, Filter, Packer, ReportTo, Selection};
use towline_shared::{ApiError, Reason};

use super::outgoing::{Archive, Source};
use crate::files::{AbsolutePath, OnPath};
use crate::users::User;

/// How long to search for unreadable files before packing starts.
const SEARCH_BUDGET: Duration = Duration::from_secs(2);

pub(crate) async fn pack(request: Pack, user: User) -> Result<Archive, ApiError> {
    let root = AbsolutePath::resolve(&request.path.0, &user).await?;
    let (path, gzip) = (root.clone(), request.gzip);
    let source = user
        .spawn_blocking(move || begin(&path, &request))
        .await??;
    Archive::start(&root, source, gzip, user)
}

/// It blocks.
fn begin(root: &Path, request: &Pack) -> Result<Source, ApiError> {
    let select = || select(root, request.gitignore, request.exclude.as_deref());
    if !request.partial {
        refuse_unreadable(select()?)?;
    }
    let packer = Packer::new(select()?, ReportTo::Reader);
    Ok(Source::Tar {
        packer: Box::new(packer),
        may_be_partial: request.partial,
    })
}

/// It blocks.
pub(super) fn select(
    root: &Path,
    gitignore: bool,
    exclude: Option<&str>,
) -> Result<Selection, ApiError> {
    let filter = Filter::new(gitignore, exclude.unwrap_or_default());
    let filter = filter.map_err(|message| ApiError::new(Reason::InvalidPattern, message))?;
    check_directory(root)?;
    Selection::tree(root, &filter).on("read", root)
}

/// It blocks.
pub(super) fn check_directory(root: &Path) -> Result<(), ApiError> {
    root.metadata().on_existing("read", root)?;
    root.read_dir().on("read", root).map(drop)
}

/// Every client understands a refusal, but not all notice an archive that breaks off.
fn refuse_unreadable(selection: Selection) -> Result<(), ApiError> {
    let Some((path, cause)) = archive::find_unreadable(selection, SEARCH_BUDGET) else {
        return Ok(());
    };
    Err(cause).on("read", &path).map_err(|error| {
        let message = format!("{error}; with partial=true, the rest is packed");
        ApiError::new(error.reason(), message)
    })
}
