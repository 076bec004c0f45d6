//! Finding lines by a pattern or files by a glob, on several threads and within a deadline.

#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod glob;
mod job;
mod lines;
mod pattern;
mod results;
mod text;

use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock};

use futures_util::future::try_join_all;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use towline_shared::api::search::{Found, Search};
use towline_shared::units::show_duration;
use towline_shared::{ApiError, Reason};

use super::path::AbsolutePath;
use super::settings::Settings;
use crate::memory::{Spool, Spooled, budget};
use crate::task::spawn_blocking;
use crate::users::User;
use job::Job;
use pattern::Pattern;

const DEFAULT_LIMIT: usize = 1000;

/// A pattern may take megabytes outside the budget, so searches take turns.
static TURNS: Semaphore = Semaphore::const_new(3);

/// With more, they would mostly wait for the walk.
static THREADS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, |cores| cores.get().min(6)));

/// What a further thread draws from the budget for its buffers and its automaton's states, beyond the
/// pattern's size. Without it, the search is only slower.
const THREAD_MEMORY: usize = 2 * 1024 * 1024;

/// The matches can be megabytes, so they are beside the `outline`, as JSON.
pub(crate) struct Searched {
    pub(crate) outline: Found,
    pub(crate) matches: Spooled,
}

pub(crate) async fn search(
    settings: &Settings,
    request: Search,
    user: &User,
) -> Result<Searched, ApiError> {
    let root = AbsolutePath::resolve(&request.path.0, user).await?;
    if request.pattern.is_none() && request.glob.is_none() {
        let message = "give a pattern to find lines, a glob to find files, or both";
        return Err(ApiError::invalid_parameter(message));
    }
    let limit = request.limit.map_or(DEFAULT_LIMIT, NonZeroUsize::get);
    let searching = run(root.clone(), request, limit.min(settings.max_list_items));
    timeout(settings.list_timeout, searching)
        .await
        .map_err(|_| {
            let (path, limit) = (root.display(), show_duration(settings.list_timeout));
            let message = format!(
                "searching {path} took over {limit}; try a narrower path or glob, or a simpler pattern"
            );
            ApiError::new(Reason::ListTimeout, message)
        })?
}

async fn run(root: AbsolutePath, request: Search, limit: usize) -> Result<Searched, ApiError> {
    // The threads stop on a timeout, and when the caller leaves. The turn ends with the last of them.
    let abandoned = CancellationToken::new();
    let _guard = abandoned.clone().drop_guard();
    let turn = TURNS.acquire().await.map_err(ApiError::internal)?;
    let user = root.user();
    let prepare = move || Job::new(&root, &request, limit, abandoned).map(|job| (job, turn));
    let shared = Arc::new(user.spawn_blocking(prepare).await??);

    let memory = THREAD_MEMORY + shared.0.pattern.as_ref().map_or(0, Pattern::size);
    let further = (1..*THREADS).map_while(|_| budget().try_take(memory));
    let threads = [budget().nothing()].into_iter().chain(further);
    let threads = threads.map(|share| {
        let shared = shared.clone();
        user.spawn_blocking(move || {
            let _share = share;
            shared.0.work()
        })
    });
    let results = try_join_all(threads).await?;
    let results = results.into_iter().collect::<Result<_, _>>()?;
    let merged = spawn_blocking(move || results::merge(results, limit)).await?;
    merged.map_err(Spool::failure)
}
