//! Whether a directory is worth gzipping on its way.

use std::ops::Range;
use std::time::Duration;

use crate::remote::Remote;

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
    pub(super) async fn applies_to(self, remote: &Remote) -> bool {
        match self {
            Self::Auto => !is_near(remote).await,
            Self::Always => true,
            Self::Never => false,
        }
    }

    /// The same without another round trip, which would cost more than a manifest's gzip does.
    pub(super) fn seems_to_apply_to(self, remote: &Remote) -> bool {
        match self {
            Self::Auto => remote.instance.round_trip().is_none_or(|trip| trip >= NEAR),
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
