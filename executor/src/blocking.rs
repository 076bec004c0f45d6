//! Work on the disk's threads.
//!
//! tokio's own `spawn_blocking` compiles a few kilobytes for each closure, which comes to a fifth of a
//! megabyte in the static executor. Here they are all one type.

use std::any::Any;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::task::{JoinError, JoinHandle};

type Outcome = Box<dyn Any + Send>;

/// The work goes on if this is dropped.
pub(crate) struct Blocking<T>(JoinHandle<Outcome>, PhantomData<fn() -> T>);

pub(crate) fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Blocking<T> {
    let work: Box<dyn FnOnce() -> Outcome + Send> = Box::new(|| -> Outcome { Box::new(work()) });
    Blocking(tokio::task::spawn_blocking(work), PhantomData)
}

impl<T> Blocking<T> {
    pub(crate) fn is_finished(&self) -> bool {
        self.0.is_finished()
    }
}

impl<T: 'static> Future for Blocking<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let typed = |outcome: Outcome| *outcome.downcast::<T>().expect("the work gives a T");
        Pin::new(&mut self.0).poll(cx).map_ok(typed)
    }
}
