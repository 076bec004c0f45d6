//! Standard input on its way to a command.

use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use towline_shared::process::{Control, Frame};

const READ_SIZE: usize = 64 * 1024;

/// The pause before Ctrl-D is repeated to a terminal doubles from the first of these to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LAST_PAUSE: Duration = Duration::from_secs(2);

/// Sends all of the input. After an error the command has to be given up: the input cannot be read,
/// or a user at a terminal has typed the escape.
pub(super) async fn send_all(
    frames: mpsc::Sender<Frame>,
    heeds_escape: bool,
) -> anyhow::Result<()> {
    let (give_up, given_up) = oneshot::channel();
    std::thread::spawn(move || {
        let (mut buffer, mut recent) = (vec![0; READ_SIZE], *b"\0\0\r");
        let error = loop {
            let bytes = match io::stdin().read(&mut buffer) {
                Ok(0) => return,
                Ok(count) => &buffer[..count],
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => {
                    break anyhow::Error::new(error).context("cannot read standard input");
                }
            };
            let ends_escape = |&byte: &u8| {
                recent = [recent[1], recent[2], byte];
                recent == *b"\r~."
            };
            if heeds_escape && bytes.iter().any(ends_escape) {
                break anyhow::anyhow!("hung up");
            }
            if frames
                .blocking_send(Frame::Stdin(Bytes::copy_from_slice(bytes)))
                .is_err()
            {
                return;
            }
        };
        let _ = give_up.send(error);
    });
    given_up.await.map_or(Ok(()), Err)
}

/// Says that the input has ended. On a terminal that is Ctrl-D, which ends only one read and is lost
/// when a program changes the terminal's mode, so it is repeated for as long as the command runs.
pub(super) async fn send_eof(frames: &mpsc::Sender<Frame>, has_terminal: bool) {
    let mut pause = FIRST_PAUSE;
    while frames.send(Control::Eof.into()).await.is_ok() && has_terminal {
        tokio::time::sleep(pause).await;
        pause = LAST_PAUSE.min(2 * pause);
    }
}
