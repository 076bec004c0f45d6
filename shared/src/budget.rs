//! A count of the bytes that may be held in memory at once.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Clones draw from the same bytes.
#[derive(Debug, Clone)]
pub struct Budget {
    free: Arc<Semaphore>,
    size: usize,
    /// The budget that this is a part of.
    whole: Option<Arc<Budget>>,
}

/// Bytes drawn from a [`Budget`]. Dropping it gives them back.
#[derive(Debug)]
pub struct Share {
    budget: Budget,
    size: usize,
}

impl Budget {
    /// A semaphore hands out no more at once.
    const MAX: usize = u32::MAX as usize;

    pub fn new(size: usize) -> Self {
        let size = size.min(Self::MAX);
        Self {
            free: Arc::new(Semaphore::new(size)),
            size,
            whole: None,
        }
    }

    /// A budget that draws from this one, but never more than `size`. It keeps one kind of use from
    /// starving the others.
    pub fn part(&self, size: usize) -> Self {
        Self {
            whole: Some(Arc::new(self.clone())),
            ..Self::new(size.min(self.size))
        }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// What could be drawn now.
    pub fn free(&self) -> usize {
        let free = self.levels().map(|level| level.free.available_permits());
        free.min().unwrap_or_default()
    }

    /// A share of nothing, which can grow.
    pub fn nothing(&self) -> Share {
        Share {
            budget: self.clone(),
            size: 0,
        }
    }

    pub fn try_take(&self, size: usize) -> Option<Share> {
        let mut share = self.nothing();
        share.try_resize(size).then_some(share)
    }

    /// Waits its turn. Asking for more than there is takes all of it.
    ///
    /// While anyone waits, nothing is free. So whoever waits must hold no other share, and what is
    /// taken this way must come back without a caller or a child having to do anything.
    pub async fn take(&self, size: usize) -> Share {
        let size = size.min(self.size);
        let mut permits = Vec::new();
        for level in self.levels() {
            permits.extend(level.free.clone().acquire_many_owned(size as u32).await);
        }
        permits.into_iter().for_each(OwnedSemaphorePermit::forget);
        Share {
            budget: self.clone(),
            size,
        }
    }

    fn levels(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |level| level.whole.as_deref())
    }

    fn try_draw(&self, size: usize) -> Option<()> {
        let permit = self.free.try_acquire_many(size.try_into().ok()?).ok()?;
        if let Some(whole) = &self.whole {
            whole.try_draw(size)?;
        }
        permit.forget();
        Some(())
    }
}

impl Share {
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// Changes nothing and returns false if the budget has too little left. Shrinking never fails.
    pub fn try_resize(&mut self, size: usize) -> bool {
        if size > self.size && self.budget.try_draw(size - self.size).is_none() {
            return false;
        }
        if size < self.size {
            for level in self.budget.levels() {
                level.free.add_permits(self.size - size);
            }
        }
        self.size = size;
        true
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.try_resize(0);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_part_is_bound_by_its_own_size_and_by_the_whole() {
        let whole = Budget::new(100);
        let part = whole.part(60);
        assert!(part.try_take(61).is_none());
        let _other = whole.try_take(70).unwrap();
        assert!(part.try_take(31).is_none());
        let mut share = part.try_take(30).unwrap();
        assert_eq!((whole.free(), part.free()), (0, 0));
        assert!(share.try_resize(10));
        assert_eq!((whole.free(), part.free()), (20, 20));
    }

    #[test]
    fn a_wait_ends_when_enough_comes_back_and_holds_nothing_if_it_is_given_up() {
        let whole = Budget::new(100);
        let (part, held) = (whole.part(60), whole.try_take(70).unwrap());
        assert!(part.take(50).now_or_never().is_none());
        assert_eq!(part.free(), 30);
        let mut all = Box::pin(part.take(1000));
        assert!((&mut all).now_or_never().is_none());
        drop(held);
        assert_eq!(all.now_or_never().unwrap().size(), 60);
        assert_eq!(whole.free(), 100);
    }
}
