//! The log: lines on standard error, written by a thread of their own.
//!
//! Both daemons log every request. A write for each line would cost a system call on the request's
//! path, and a blocked standard error would stall the tunnel.

mod line;

use std::io::{self, Write};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tracing::level_filters::LevelFilter;

/// Lines that follow one another within this time share a write.
const BATCH: Duration = Duration::from_millis(10);

const LAST_WAIT: Duration = Duration::from_secs(2);

/// What may wait for a blocked standard error. Further lines are counted, and the count is logged.
const MAX_BACKLOG: usize = 4 * 1024 * 1024;

static BACKLOG: Mutex<Backlog> = Mutex::new(Backlog {
    lines: Vec::new(),
    dropped: 0,
});
static ARRIVED: Condvar = Condvar::new();
static WRITING: Mutex<()> = Mutex::new(());

struct Backlog {
    lines: Vec<u8>,
    dropped: u64,
}

pub(crate) fn start(level: LevelFilter) -> io::Result<()> {
    let lines = line::Lines { level, write: add };
    tracing::subscriber::set_global_default(lines).map_err(io::Error::other)?;
    let writer = || {
        loop {
            ARRIVED.wait_while(&mut BACKLOG.lock(), |backlog| backlog.lines.is_empty());
            flush();
            std::thread::sleep(BATCH);
        }
    };
    std::thread::Builder::new()
        .name("log".into())
        .spawn(writer)?;
    Ok(())
}

/// Writes out what is waiting, unless standard error is blocked: that must not keep a daemon from exiting.
pub(crate) fn finish() {
    let (done, is_done) = std::sync::mpsc::channel();
    let last = std::thread::Builder::new().spawn(move || {
        flush();
        done.send(())
    });
    if last.is_ok() {
        let _ = is_done.recv_timeout(LAST_WAIT);
    }
}

fn flush() {
    let _in_order = WRITING.lock();
    let (lines, dropped) = {
        let backlog = &mut *BACKLOG.lock();
        (
            std::mem::take(&mut backlog.lines),
            std::mem::take(&mut backlog.dropped),
        )
    };
    // There is nowhere left to report a failure to.
    let _ = io::stderr().write_all(&lines);
    if dropped > 0 {
        tracing::error!(
            dropped,
            "log lines were lost: standard error is not read fast enough"
        );
    }
}

fn add(line: &str) {
    let mut backlog = BACKLOG.lock();
    if backlog.lines.len() < MAX_BACKLOG {
        backlog.lines.extend_from_slice(line.as_bytes());
    } else {
        backlog.dropped += 1;
    }
    ARRIVED.notify_one();
}
