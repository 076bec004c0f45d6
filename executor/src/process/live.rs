//! A process that lasts as long as its caller stays. It waits for a slow reader, so no output is lost.

use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use towline_shared::limits::LINGER;
use towline_shared::process::{Control, Frame, Spec};
use towline_shared::{ApiError, Reason};

use super::peer::{Heard, Inlet, Outlet, Source, obey, relay};
use super::pipe::Input;
use super::{Caller, Child, Launched, Output, Processes, Turn};

const OUT_OF_MEMORY: &str = "towline: the command was killed, since the sandbox ran out of memory";

/// A child's output as frames.
struct Frames<'a> {
    child: &'a mut Child,
    caller: Caller,
    has_terminal: bool,
    exited: &'a CancellationToken,
    /// It is sent before any more is read.
    next: Option<Frame>,
}

impl Processes {
    /// Runs what the peer's first frame asks for, until it ends or the peer leaves.
    pub(crate) async fn run_live(
        &self,
        caller: Caller,
        outlet: &mut impl Outlet,
        inlet: &mut impl Inlet,
    ) -> Result<(), ApiError> {
        let (spec, turn) = timeout(LINGER, read_spec(inlet))
            .await
            .map_err(|_| no_start())??;
        let (is_login, has_terminal) = (spec.login, spec.pty.is_some());
        let Launched {
            mut child,
            input,
            permit: _permit,
        } = self.start(spec, caller).await?;
        drop(turn);
        let (controls, exited) = (child.controls(), CancellationToken::new());
        let mut frames = Frames {
            child: &mut child,
            caller,
            has_terminal,
            exited: &exited,
            next: None,
        };
        let listen = async {
            // The exit closes the input, so that what was left reading it ends too.
            let left = exited
                .run_until_cancelled(obey(inlet, &Mutex::new(input), &controls))
                .await;
            match left {
                Some(outcome) => outcome,
                None => obey(inlet, &Mutex::new(Input::default()), &controls).await,
            }
        };
        outlet.send(Control::Started.into()).await;
        let outcome = tokio::select! {
            () = relay(outlet, self.ping_interval, &mut frames) => Ok(()),
            outcome = listen => outcome,
        };
        if is_login {
            child.hang_up();
        }
        outcome
    }
}

async fn read_spec(inlet: &mut impl Inlet) -> Result<(Spec, Turn), ApiError> {
    loop {
        match inlet.receive().await? {
            Some(Heard::Start(spec, turn)) => return Ok((spec, turn)),
            Some(Heard::Frame(Frame::Ping)) => {}
            _ => return Err(no_start()),
        }
    }
}

fn no_start() -> ApiError {
    ApiError::new(
        Reason::InvalidFrame,
        r#"the first message must be {"type":"start"} with the command"#,
    )
}

impl Source for Frames<'_> {
    async fn next_frame(&mut self) -> Frame {
        loop {
            if let Some(frame) = self.next.take() {
                return frame;
            }
            match self.child.next().await {
                Output::Stdout(bytes) => return Frame::Stdout(bytes),
                Output::Stderr(bytes) => return Frame::Stderr(bytes),
                Output::Exited(exit) => {
                    self.exited.cancel();
                    if self.caller == Caller::Ssh {
                        let returncode = exit.returncode;
                        self.next = Some(Control::Status { returncode }.into());
                        // SSH's exit message has no place for a cause that clients would show.
                        if exit.out_of_memory {
                            let end = if self.has_terminal { "\r\n" } else { "\n" };
                            return Frame::Stderr(format!("{OUT_OF_MEMORY}{end}").into());
                        }
                    }
                }
                Output::End(exit) => return Control::Exit(exit).into(),
            }
        }
    }
}
