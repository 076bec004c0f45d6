//! Standard input on its way to a command.

use std::io::{self, ErrorKind, Read};

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use towline_shared::process::{Control, Frame};

const READ_SIZE: usize = 64 * 1024;

/// Sends all of the input and then its end. The result resolves if the command has to be given up:
/// the input cannot be read, or a user at a terminal has typed the escape.
pub(super) fn pass_on(
    frames: mpsc::Sender<Frame>,
    heeds_escape: bool,
) -> oneshot::Receiver<anyhow::Error> {
    let (give_up, given_up) = oneshot::channel();
    std::thread::spawn(move || {
        let (mut buffer, mut recent) = (vec![0; READ_SIZE], *b"\0\0\r");
        let error = loop {
            let bytes = match io::stdin().read(&mut buffer) {
                Ok(0) => return drop(frames.blocking_send(Control::Eof.into())),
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
    given_up
}
