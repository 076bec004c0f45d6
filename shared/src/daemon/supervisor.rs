//! What a daemon tells systemd. Under any other parent these calls do nothing.

use sd_notify::NotifyState;

use crate::text::one_line;

/// In characters. systemd drops a long message.
const MAX_STATUS: usize = 500;

/// The start is over: units ordered after this one may begin.
pub fn ready() {
    send(&[NotifyState::Ready]);
}

/// The line that `systemctl status` shows.
pub fn status(text: &str) {
    // A status may quote a peer, and a second line would be a command.
    send(&[NotifyState::Status(&one_line(text, MAX_STATUS))]);
}

pub(super) fn stopping() {
    send(&[NotifyState::Stopping, NotifyState::Status("stopping")]);
}

/// Feeds the watchdog for as long as the runtime gets work done.
pub(super) async fn feed_watchdog() -> std::convert::Infallible {
    let Some(timeout) = sd_notify::watchdog_enabled() else {
        return std::future::pending().await;
    };
    loop {
        // This future runs on the main thread and the task on a worker, so both must be alive.
        let _ = tokio::spawn(async { send(&[NotifyState::Watchdog]) }).await;
        tokio::time::sleep(timeout / 3).await;
    }
}

fn send(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_stays_one_short_line() {
        assert_eq!(one_line("né\r\nMAINPID=1\0", MAX_STATUS), "né  MAINPID=1 ");
        assert!(one_line(&"🚢".repeat(5000), MAX_STATUS).len() < 4000);
    }
}
