//! Whoever is talking to a process, in frames.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::timeout;
use towline_shared::process::{Control, Frame, Spec};
use towline_shared::{ApiError, Reason};

use super::Turn;
use super::controls::{Controls, parse_signal};
use super::pipe::Input;
use crate::memory::{Spool, Spooled};

/// Where frames for the peer go.
pub(crate) trait Outlet {
    /// `None` once the peer has gone.
    async fn send(&mut self, frame: Frame) -> Option<()>;
}

/// Where the peer's frames come from.
pub(crate) trait Inlet {
    /// `Ok(None)` once the peer has gone. Safe to cancel.
    async fn receive(&mut self) -> Result<Option<Heard>, ApiError>;
}

/// One whole message of the peer's.
pub(crate) enum Heard {
    Start(Spec, Turn),
    /// Input that came in pieces.
    Input(Spooled),
    Frame(Frame),
}

impl Heard {
    /// Only a start keeps the `turn` in which it was parsed.
    pub(crate) fn new(frame: Frame, turn: Turn) -> Self {
        match frame {
            Frame::Control(Control::Start(spec)) => Self::Start(spec, turn),
            frame => Self::Frame(frame),
        }
    }
}

/// A process's output.
pub(crate) trait Source {
    /// Safe to cancel.
    async fn next_frame(&mut self) -> Frame;
}

/// Sends what `source` gives up to an exit, and a ping whenever that is quiet.
pub(super) async fn relay(outlet: &mut impl Outlet, quiet: Duration, source: &mut impl Source) {
    loop {
        let frame = timeout(quiet, source.next_frame())
            .await
            .unwrap_or(Frame::Ping);
        let is_last = matches!(frame, Frame::Control(Control::Exit(_)));
        if outlet.send(frame).await.is_none() || is_last {
            return;
        }
    }
}

/// Does to the process as the peer says, until that has gone or says something wrong.
pub(super) async fn obey(
    inlet: &mut impl Inlet,
    input: &Mutex<Input>,
    controls: &Controls,
) -> Result<(), ApiError> {
    while let Some(heard) = inlet.receive().await? {
        match heard {
            Heard::Input(message) => {
                // Under one lock, so that no other writer's input comes in between.
                let mut input = input.lock().await;
                input.copy(message).await.map_err(Spool::failure)?;
            }
            Heard::Frame(Frame::Stdin(bytes)) => input.lock().await.write(&bytes).await,
            Heard::Frame(Frame::Control(Control::Eof)) => input.lock().await.close().await,
            Heard::Frame(Frame::Control(Control::CloseStdout)) => controls.close_stdout(),
            Heard::Frame(Frame::Control(Control::Resize { cols, rows })) => {
                controls.resize(cols, rows);
            }
            Heard::Frame(Frame::Control(Control::Signal { signal })) => {
                controls.signal(parse_signal(&signal)?).await
            }
            Heard::Frame(Frame::Ping) => {}
            _ => {
                return Err(ApiError::new(
                    Reason::InvalidFrame,
                    "expected input on channel 0, resize, signal or eof",
                ));
            }
        }
    }
    Ok(())
}
