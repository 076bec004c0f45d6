//! A limit on the small frames that a node relays to a node without [`Flow::Frugal`].
//!
//! Such a node stops reading its link, which other executors' streams share, while one stream has
//! 1,024 frames of under 512 bytes unread.
//!
//! [`Flow::Frugal`]: towline_shared::tunnel::Flow::Frugal

const SMALL_FRAME: usize = 512;

/// What one small frame spends: this many bytes in larger frames pay for it.
const COST: usize = 16 * 1024;

/// Half of what that node allows. Its whole window earns less than the other half.
const FULL: usize = 512 * COST;

pub(super) struct Ration(usize);

impl Ration {
    pub(super) fn full() -> Self {
        Self(FULL)
    }

    /// Counts a frame that was sent. `None` means that the ration is spent, and the stream must end.
    pub(super) fn spend(&mut self, size: usize) -> Option<()> {
        self.0 = match size {
            ..SMALL_FRAME => self.0.checked_sub(COST)?,
            _ => FULL.min(self.0 + size),
        };
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_frames_run_out_unless_larger_ones_pay_for_them() {
        let mut ration = Ration::full();
        assert!((0..10_000).all(|_| ration.spend(1).and(ration.spend(COST)).is_some()));
        assert_eq!((0..).map_while(|_| ration.spend(1)).count(), 512);
    }
}
