//! The one task that owns a tunnel's connection.

use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{sleep, sleep_until};
use tokio_tungstenite::tungstenite::protocol::Role as SocketRole;

use super::control::Message;
use super::handshake::Welcome;
use super::mux::{Mux, Role};
use super::wire::{Io, Wire};
use super::wrapped::wrap;
use super::{Buffers, Flow, Goodbye, Pulse, Stream};

/// Heartbeats in one timeout: two in a row may be lost.
const HEARTBEATS: u32 = 3;

/// How long an executor gets to hang up after a goodbye. Closing first could reset the connection
/// and lose the goodbye.
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);

/// A tunnel after its handshake.
pub struct Driver {
    io: Box<dyn Io>,
    pulse: Pulse,
    terms: Welcome,
}

/// Why a tunnel ended.
#[derive(Debug)]
pub enum Ending {
    Goodbye(Goodbye),
    Closed,
    Silent(Duration),
    Broken(String),
}

/// The frontend's handle to a tunnel, which opens its streams. Dropping it closes the tunnel.
pub struct Opener {
    mux: Arc<Mutex<Mux>>,
    goodbyes: mpsc::Sender<Option<Goodbye>>,
}

impl Driver {
    /// The tunnel ends when `pulse` shows that nothing has arrived for the welcome's timeout.
    pub fn new(io: Upgraded, pulse: Pulse, terms: Welcome) -> Self {
        Self::on(TokioIo::new(io), pulse, terms)
    }

    /// The same on a connection that was upgraded to a WebSocket.
    pub async fn in_websocket(io: Upgraded, role: SocketRole, terms: Welcome) -> Self {
        let pulse = Pulse::new();
        let io = wrap(TokioIo::new(io), role, pulse.clone()).await;
        Self::on(io, pulse, terms)
    }

    pub(super) fn on(io: impl Io + 'static, pulse: Pulse, terms: Welcome) -> Self {
        let io = Box::new(io);
        Self { io, pulse, terms }
    }

    pub fn flow(&self) -> Flow {
        self.terms.flow
    }

    pub fn pulse(&self) -> Pulse {
        self.pulse.clone()
    }

    /// The frontend's end, and the future that runs it. Dropping that ends every stream.
    pub fn into_frontend(self, buffers: Arc<Buffers>) -> (Opener, impl Future<Output = Ending>) {
        let Self { io, pulse, terms } = self;
        let mux = Mux::new(Role::Opens, terms.flow, buffers);
        let mut wire = Wire::new(io, mux);
        let (goodbyes, mut farewell) = mpsc::channel(1);
        let mux = wire.mux.clone();
        let run = async move {
            let (mux, mut said) = (wire.mux.clone(), None);
            let say_goodbye = async {
                said = farewell.recv().await.flatten();
                if let Some(goodbye) = said {
                    mux.lock().tell(Message::Goodbye(goodbye));
                    sleep(GOODBYE_TIMEOUT).await;
                }
            };
            let ending = tokio::select! {
                biased;
                () = say_goodbye => Ending::Closed,
                ending = run(&mut wire, &pulse, terms.timeout, drop) => ending,
            };
            said.map_or(ending, Ending::Goodbye)
        };
        (Opener { mux, goodbyes }, run)
    }

    /// Runs the executor's end, handing each stream that the frontend opens to `accept`. Once
    /// `hang_up` is ready, sends what the streams have written and closes.
    pub async fn run_executor(
        self,
        buffers: Arc<Buffers>,
        accept: impl FnMut(Stream),
        hang_up: impl Future<Output = ()>,
    ) -> Ending {
        let Self { io, pulse, terms } = self;
        let mut wire = Wire::new(io, Mux::new(Role::Accepts, terms.flow, buffers));
        tokio::select! {
            biased;
            ending = run(&mut wire, &pulse, terms.timeout, accept) => return ending,
            () = hang_up => {}
        }
        let _ = tokio::time::timeout(GOODBYE_TIMEOUT, poll_fn(|cx| wire.poll_close(cx))).await;
        Ending::Closed
    }
}

impl Opener {
    /// A new stream, or `None` if the tunnel has ended.
    pub fn open(&self) -> Option<Stream> {
        let id = self.mux.lock().open()?;
        Some(Stream::new(id, self.mux.clone()))
    }

    /// Ends the tunnel: at once, or after telling the executor why.
    pub fn close(&self, goodbye: Option<Goodbye>) {
        let _ = self.goodbyes.try_send(goodbye);
    }

    pub fn has_ended(&self) -> bool {
        self.goodbyes.is_closed()
    }

    pub async fn ended(&self) {
        self.goodbyes.closed().await;
    }
}

async fn run(
    wire: &mut Wire,
    pulse: &Pulse,
    timeout: Duration,
    mut accept: impl FnMut(Stream),
) -> Ending {
    let mux = wire.mux.clone();
    tokio::select! {
        biased;
        ending = poll_fn(|cx| wire.poll_run(cx, &mut accept)) => ending,
        never = beat(&mux, timeout / HEARTBEATS) => match never {},
        () = silence(pulse, timeout) => Ending::Silent(timeout),
    }
}

async fn beat(mux: &Mutex<Mux>, every: Duration) -> Infallible {
    loop {
        sleep(every).await;
        mux.lock().tell(Message::Heartbeat);
    }
}

async fn silence(pulse: &Pulse, timeout: Duration) {
    while pulse.last().elapsed() < timeout {
        sleep_until(pulse.last() + timeout).await;
    }
}

impl From<io::Error> for Ending {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Closed,
            _ => Self::Broken(error.to_string()),
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Goodbye(goodbye) => goodbye.fmt(f),
            Self::Closed => f.write_str("the connection was closed"),
            Self::Silent(time) => {
                write!(f, "nothing came for {}", crate::units::show_duration(*time))
            }
            Self::Broken(cause) => write!(f, "the connection broke: {cause}"),
        }
    }
}
