//! Tasks, and work on the disk's threads.
//!
//! tokio compiles a few kilobytes for each type of future or closure that it is given, which comes to
//! much of the static executor. Here they are all one type.

use std::any::Any;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::{JoinError, JoinHandle};
use tokio_util::task::AbortOnDropHandle;

type Outcome = Box<dyn Any + Send>;

/// The work goes on if this is dropped.
pub(crate) struct Task<T>(JoinHandle<Outcome>, PhantomData<fn() -> T>);

/// The task is aborted if this is dropped.
pub(crate) type OwnedTask = AbortOnDropHandle<Outcome>;

pub(crate) fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Task<T> {
    let work: BoxFuture<'static, Outcome> = Box::pin(work.map(erase::<T>));
    Task(tokio::spawn(work), PhantomData)
}

pub(crate) fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Task<T> {
    let work: Box<dyn FnOnce() -> Outcome + Send> = Box::new(|| erase(work()));
    Task(tokio::task::spawn_blocking(work), PhantomData)
}

/// `work` must not block.
pub(crate) fn after(delay: Duration, work: impl FnOnce() + Send + 'static) -> Task<()> {
    let work: Box<dyn FnOnce() + Send> = Box::new(work);
    spawn(sleep_then(delay, work))
}

async fn sleep_then(delay: Duration, work: Box<dyn FnOnce() + Send>) {
    tokio::time::sleep(delay).await;
    work();
}

fn erase<T: Send + 'static>(outcome: T) -> Outcome {
    Box::new(outcome)
}

impl<T> Task<T> {
    pub(crate) fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    pub(crate) fn owned(self) -> OwnedTask {
        AbortOnDropHandle::new(self.0)
    }
}

impl<T: 'static> Future for Task<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let typed = |outcome: Outcome| *outcome.downcast::<T>().expect("the work gives a T");
        Pin::new(&mut self.0).poll(cx).map_ok(typed)
    }
}
