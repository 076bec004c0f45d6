//! The one task that owns a tunnel's yamux connection.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::{AsyncWriteExt, FutureExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, sleep_until};
use tokio_tungstenite::tungstenite::protocol::Role;
use yamux::{Connection, ConnectionError, Mode};

use super::link::Link;
use super::pace::Pacer;
use super::small_frames::{SmallFrameBudget, SmallFrames};
use super::wrapped::Wrapped;
use super::{BASE_WINDOW, FRAME_SIZE, Goodbye, MAX_STREAMS, Pulse, Stream, WINDOW_GROWTH, control};

/// Heartbeats in one timeout: two in a row may be lost.
const HEARTBEATS: u32 = 3;

/// How long an executor gets to hang up after a goodbye. Closing first could reset the connection
/// and lose the goodbye.
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);

/// yamux drops the whole connection past its own cap, and goes on counting a dropped stream until
/// its reset is sent. So its cap lies well above [`MAX_STREAMS`], which the frontend enforces.
const FRONTEND_STREAM_CAP: usize = 2 * MAX_STREAMS;

/// The executor also counts a reset stream while a slow disk holds up its handler.
const EXECUTOR_STREAM_CAP: usize = 16 * MAX_STREAMS;

/// The ID of the first stream that the frontend opens. It need not be the first to arrive: yamux
/// announces a stream with its first write, and a request that was waiting may write sooner.
const CONTROL_STREAM: u32 = 1;

/// A tunnel after its handshake.
pub struct Driver {
    io: Box<dyn Io>,
    pulse: Pulse,
    timeout: Duration,
    /// What the streams together may add to their windows.
    growth: usize,
}

/// Why a tunnel ended.
#[derive(Debug)]
pub enum Ending {
    Goodbye(Goodbye),
    Closed,
    Silent(Duration),
    Broken(String),
}

/// The frontend's handle to a tunnel, which opens its streams and can close it.
pub struct Opener {
    opens: mpsc::Sender<oneshot::Sender<Stream>>,
    goodbyes: mpsc::Sender<Option<Goodbye>>,
}

trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

type Yamux = Connection<Link<Box<dyn Io>>>;

impl Driver {
    /// The tunnel ends when `pulse` shows that nothing has arrived for `timeout`.
    pub fn new(io: Upgraded, pulse: Pulse, timeout: Duration) -> Self {
        Self {
            io: Box::new(TokioIo::new(io)),
            pulse,
            timeout,
            growth: WINDOW_GROWTH,
        }
    }

    /// The same on a connection that was upgraded to a WebSocket.
    pub async fn in_websocket(io: Upgraded, role: Role, timeout: Duration) -> Self {
        let pulse = Pulse::new();
        let io = Box::new(Wrapped::new(TokioIo::new(io), role, pulse.clone()).await);
        Self {
            io,
            pulse,
            timeout,
            growth: WINDOW_GROWTH,
        }
    }

    /// Lets windows grow only as far as a link with at most that round trip needs. On a short one,
    /// larger windows only let bulk data occupy both ends' CPUs for milliseconds at a time.
    pub fn within(mut self, round_trip: Duration) -> Self {
        const BYTES_A_MICROSECOND: u128 = 1000;
        let needed = round_trip.as_micros() * BYTES_A_MICROSECOND;
        self.growth = needed.clamp(2 * BASE_WINDOW as u128, WINDOW_GROWTH as u128) as usize;
        self
    }

    /// For a connection whose streams each keep to a [`SmallFrameBudget`].
    pub fn with_small_frame_budget(mut self) -> Self {
        self.growth = SmallFrameBudget::GROWTH;
        self
    }

    pub fn pulse(&self) -> Pulse {
        self.pulse.clone()
    }

    /// The frontend's end, and the future that runs it. Dropping that ends every stream.
    pub fn into_frontend(self) -> (Opener, impl Future<Output = Ending>) {
        let (opens, mut requests) = mpsc::channel::<oneshot::Sender<Stream>>(MAX_STREAMS);
        let (goodbyes, mut farewell) = mpsc::channel(1);
        let Self {
            io,
            pulse,
            timeout,
            growth,
        } = self;
        let run = async move {
            let pacing = PacerGuard::new();
            let pacer = &pacing.0;
            let small_frames = SmallFrames::default();
            let io = Box::new(small_frames.count(io));
            let mut yamux = multiplex(io, Mode::Client, FRONTEND_STREAM_CAP, growth);
            let control = match poll_fn(|cx| yamux.poll_new_outbound(cx)).await {
                Ok(stream) => Stream::new(stream, pacer.clone()).counted_in(&small_frames),
                Err(error) => return error.into(),
            };
            let mut next_open = None;
            let drive = poll_fn(|cx| {
                if let Poll::Ready(Err(error)) = poll_opens(
                    &mut yamux,
                    &mut requests,
                    &mut next_open,
                    pacer,
                    &small_frames,
                    cx,
                ) {
                    return Poll::Ready(error.into());
                }
                Poll::Ready(match ready!(poll_inbound(&mut yamux, cx)) {
                    Ok(_) => Ending::Broken("the executor opened a stream".to_owned()),
                    Err(ending) => ending,
                })
            });
            let (tell, told) = mpsc::channel(1);
            let mut said = None;
            let say_goodbye = async {
                said = farewell.recv().await.flatten();
                if let Some(goodbye) = said {
                    let _ = tell.try_send(goodbye);
                    sleep(GOODBYE_TIMEOUT).await;
                }
            };
            let ending = tokio::select! {
                biased;
                ending = drive => ending,
                _ = control::run(control.in_background(), pacer, timeout / HEARTBEATS, told) => Ending::Closed,
                () = say_goodbye => Ending::Closed,
                ending = silence(&pulse, timeout) => ending,
            };
            said.map_or(ending, Ending::Goodbye)
        };
        (Opener { opens, goodbyes }, run)
    }

    /// Runs the executor's end, handing each stream that the frontend opens to `accept`. Once
    /// `hang_up` is ready, sends what the streams have written and closes.
    pub async fn run_executor(
        self,
        mut accept: impl FnMut(Stream),
        hang_up: impl Future<Output = ()>,
    ) -> Ending {
        let Self {
            io,
            pulse,
            timeout,
            growth,
        } = self;
        let pacing = PacerGuard::new();
        let pacer = &pacing.0;
        let mut yamux = multiplex(io, Mode::Server, EXECUTOR_STREAM_CAP, growth);
        let (hand_over, control) = oneshot::channel();
        let mut hand_over = Some(hand_over);
        let mut run_control = pin!(async {
            let (_, no_goodbyes) = mpsc::channel(1);
            control::run(
                control.await.ok()?,
                pacer,
                timeout / HEARTBEATS,
                no_goodbyes,
            )
            .await
        });
        let drive = poll_fn(|cx| {
            loop {
                let mut stream = match ready!(poll_inbound(&mut yamux, cx)) {
                    Ok(stream) => stream,
                    Err(ending) => return Poll::Ready(ending),
                };
                // yamux acknowledges a stream with its first write, and opens no more while 256
                // are unacknowledged. Slow answers must not count towards that.
                let _ = stream.write(&[]).now_or_never();
                match hand_over.take_if(|_| stream.id().val() == CONTROL_STREAM) {
                    Some(control) => {
                        drop(control.send(Stream::new(stream, pacer.clone()).in_background()))
                    }
                    None => accept(Stream::new(stream, pacer.clone())),
                }
            }
        });
        let (ending, goodbye) = tokio::select! {
            biased;
            goodbye = &mut run_control => (Ending::Closed, goodbye),
            // A goodbye may have come in just ahead of the close.
            ending = drive => (ending, run_control.now_or_never().flatten()),
            ending = silence(&pulse, timeout) => (ending, None),
            () = hang_up => {
                let close = poll_fn(|cx| yamux.poll_close(cx));
                let _ = tokio::time::timeout(GOODBYE_TIMEOUT, close).await;
                (Ending::Closed, None)
            }
        };
        goodbye.map_or(ending, Ending::Goodbye)
    }
}

impl Opener {
    /// A new stream, or `None` if the tunnel has ended. At most [`MAX_STREAMS`] may be open.
    pub async fn open(&self) -> Option<Stream> {
        let (reply, stream) = oneshot::channel();
        self.opens.send(reply).await.ok()?;
        stream.await.ok()
    }

    /// Ends the tunnel: at once, or after telling the executor why.
    pub fn close(&self, goodbye: Option<Goodbye>) {
        let _ = self.goodbyes.try_send(goodbye);
    }

    pub fn has_ended(&self) -> bool {
        self.opens.is_closed()
    }

    pub async fn ended(&self) {
        self.opens.closed().await;
    }
}

/// A tunnel's pacer, which wakes the writers that it holds back when the tunnel ends. It is made
/// before yamux and so dropped after it, when their streams are already closed.
struct PacerGuard(Arc<Pacer>);

impl PacerGuard {
    fn new() -> Self {
        Self(Arc::new(Pacer::new()))
    }
}

impl Drop for PacerGuard {
    fn drop(&mut self) {
        self.0.release();
    }
}

fn multiplex(io: Box<dyn Io>, mode: Mode, stream_cap: usize, growth: usize) -> Yamux {
    let mut config = yamux::Config::default();
    // Each setter checks itself against the other's current value.
    config
        .set_max_connection_receive_window(None)
        .set_max_num_streams(stream_cap)
        .set_max_connection_receive_window(Some(stream_cap * BASE_WINDOW + growth))
        .set_split_send_size(FRAME_SIZE);
    // Every window, and a sixteenth more for the frames' headers.
    let windows = (MAX_STREAMS + 1) * BASE_WINDOW + growth;
    let link = Link::new(io, windows + windows / 16);
    Connection::new(link, config, mode)
}

/// Opens a stream for each request, as far as yamux allows. Ready only with an error.
fn poll_opens(
    yamux: &mut Yamux,
    requests: &mut mpsc::Receiver<oneshot::Sender<Stream>>,
    next: &mut Option<oneshot::Sender<Stream>>,
    pacer: &Arc<Pacer>,
    small_frames: &SmallFrames,
    cx: &mut Context<'_>,
) -> Poll<Result<(), ConnectionError>> {
    loop {
        if next.is_none() {
            let Some(reply) = ready!(requests.poll_recv(cx)) else {
                return Poll::Pending;
            };
            *next = Some(reply);
        }
        let stream = ready!(yamux.poll_new_outbound(cx))?;
        if let Some(reply) = next.take() {
            let _ = reply.send(Stream::new(stream, pacer.clone()).counted_in(small_frames));
        }
    }
}

/// Moves the connection's frames both ways until the peer opens a stream or the connection ends.
fn poll_inbound(yamux: &mut Yamux, cx: &mut Context<'_>) -> Poll<Result<yamux::Stream, Ending>> {
    yamux.poll_next_inbound(cx).map(|inbound| match inbound {
        Some(stream) => Ok(stream?),
        None => Err(Ending::Closed),
    })
}

async fn silence(pulse: &Pulse, timeout: Duration) -> Ending {
    while pulse.last().elapsed() < timeout {
        sleep_until(pulse.last() + timeout).await;
    }
    Ending::Silent(timeout)
}

impl From<ConnectionError> for Ending {
    fn from(error: ConnectionError) -> Self {
        use yamux::FrameDecodeError::Io;
        match error {
            ConnectionError::Io(error) | ConnectionError::Decode(Io(error)) => match error.kind() {
                std::io::ErrorKind::UnexpectedEof => Self::Closed,
                _ => Self::Broken(error.to_string()),
            },
            other => Self::Broken(other.to_string()),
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
