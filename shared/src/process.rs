//! The conversation with a running process: its input, its output and the messages around them.
//!
//! On a WebSocket, a binary frame is a channel byte and data, and a text frame is a [`Control`]. On
//! a raw stream each frame has its length in four bytes first, and controls are channel 3.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::{SinkExt, StreamExt};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, ReadHalf, WriteHalf};
use tokio_tungstenite::tungstenite::Message;
use tokio_util::codec::{Decoder, Encoder, FramedRead, FramedWrite, LengthDelimitedCodec};

use crate::api::ErrorBody;
pub use crate::api::process::{Command, Exit, Pty, Spec};
use crate::{ApiError, Reason};

/// One frame or WebSocket message. The kernel's own limit on a command and its environment is 2 MB.
pub const MAX_FRAME: usize = 4 * 1024 * 1024;

/// The channel of input.
pub const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const CONTROL: u8 = 3;
const PING: u8 = 4;

#[derive(Debug)]
pub enum Frame {
    Stdin(Bytes),
    Stdout(Bytes),
    Stderr(Bytes),
    Control(Control),
    /// Keeps proxies from closing a quiet stream, and finds out that the peer has gone.
    Ping,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Control {
    Start(Spec),
    Started,
    Resize {
        cols: u16,
        rows: u16,
    },
    Signal {
        signal: String,
    },
    /// Closes standard input.
    Eof,
    /// For SSH: nobody reads standard output any more, so writing to it is to fail.
    CloseStdout,
    /// That many bytes of output are no longer kept.
    Dropped {
        bytes: u64,
    },
    /// Only for SSH: the process has exited, though what it left running may write more.
    Status {
        returncode: i32,
    },
    /// Follows all of the output.
    Exit(Exit),
    Error(ErrorBody),
}

pub struct Sender<T>(FramedWrite<WriteHalf<T>, Codec>);
pub struct Receiver<T>(FramedRead<ReadHalf<T>, Codec>);

/// The two directions of a raw stream.
pub fn split<T: AsyncRead + AsyncWrite>(stream: T) -> (Sender<T>, Receiver<T>) {
    let (reader, writer) = tokio::io::split(stream);
    (
        Sender(FramedWrite::new(writer, Codec::default())),
        Receiver(FramedRead::new(reader, Codec::default())),
    )
}

impl<T: AsyncWrite> Sender<T> {
    pub async fn send(&mut self, frame: Frame) -> io::Result<()> {
        self.0.send(frame).await
    }
}

impl<T: AsyncRead> Receiver<T> {
    /// The next frame but a ping. Only `Exit` ends a conversation, so a plain end is an error.
    /// Safe to cancel.
    pub async fn next(&mut self) -> io::Result<Frame> {
        loop {
            match self.0.next().await.ok_or(io::ErrorKind::UnexpectedEof)?? {
                Frame::Ping => {}
                frame => return Ok(frame),
            }
        }
    }
}

impl Frame {
    /// Anything but data is a ping.
    pub fn from_message(message: Message) -> Result<Self, ApiError> {
        match message {
            Message::Binary(bytes) => Self::from_bytes(bytes),
            Message::Text(json) => crate::body::parse_json(json.as_bytes()).map(Self::Control),
            _ => Ok(Self::Ping),
        }
    }

    pub fn into_message(self) -> Message {
        match (&self, self.parts()) {
            (Self::Ping, _) => Message::Ping(Bytes::new()),
            (Self::Control(_), (_, json)) => {
                Message::text(String::from_utf8_lossy(&json).into_owned())
            }
            (_, (channel, data)) => Message::binary([&[channel], &data[..]].concat()),
        }
    }

    fn from_bytes(mut bytes: Bytes) -> Result<Self, ApiError> {
        match bytes.try_get_u8() {
            Ok(STDIN) => Ok(Self::Stdin(bytes)),
            Ok(STDOUT) => Ok(Self::Stdout(bytes)),
            Ok(STDERR) => Ok(Self::Stderr(bytes)),
            Ok(CONTROL) => crate::body::parse_json(&bytes).map(Self::Control),
            Ok(PING) => Ok(Self::Ping),
            _ => Err(ApiError::new(
                Reason::InvalidFrame,
                "a binary frame must start with its channel: 0 for input",
            )),
        }
    }

    fn parts(&self) -> (u8, Bytes) {
        match self {
            Self::Stdin(data) => (STDIN, data.clone()),
            Self::Stdout(data) => (STDOUT, data.clone()),
            Self::Stderr(data) => (STDERR, data.clone()),
            Self::Control(control) => (
                CONTROL,
                serde_json::to_vec(control)
                    .expect("text and numbers serialize")
                    .into(),
            ),
            Self::Ping => (PING, Bytes::new()),
        }
    }
}

impl From<Control> for Frame {
    fn from(control: Control) -> Self {
        Self::Control(control)
    }
}

impl From<ApiError> for Frame {
    fn from(error: ApiError) -> Self {
        Self::Control(Control::Error(error.body()))
    }
}

struct Codec(LengthDelimitedCodec);

impl Default for Codec {
    fn default() -> Self {
        Self(
            LengthDelimitedCodec::builder()
                .max_frame_length(MAX_FRAME)
                .new_codec(),
        )
    }
}

impl Decoder for Codec {
    type Item = Frame;
    type Error = io::Error;

    fn decode(&mut self, source: &mut BytesMut) -> io::Result<Option<Frame>> {
        let frame = self
            .0
            .decode(source)?
            .map(|bytes| Frame::from_bytes(bytes.freeze()));
        frame.transpose().map_err(io::Error::other)
    }
}

impl Encoder<Frame> for Codec {
    type Error = io::Error;

    fn encode(&mut self, frame: Frame, out: &mut BytesMut) -> io::Result<()> {
        let (channel, data) = frame.parts();
        out.reserve(5 + data.len());
        out.put_u32(1 + data.len() as u32);
        out.put_u8(channel);
        out.put_slice(&data);
        Ok(())
    }
}
