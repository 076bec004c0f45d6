//! The frames that one daemon reads from the other.

use std::io::Cursor;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, join, sink};
use tokio_tungstenite::tungstenite::Message;
use towline_shared::process::{Frame, split};
use towline_shared::tunnel::tether::{Opening, Tether};
use towline_shared::tunnel::{Buffers, Flow};

pub async fn process(bytes: &[u8]) {
    let (_, mut receiver) = split(Cursor::new(bytes.to_vec()));
    let mut frames = Vec::new();
    while let Ok(frame) = receiver.next().await {
        frames.push(frame);
    }
    let text = String::from_utf8_lossy(bytes).into_owned();
    let messages = [Message::binary(bytes.to_vec()), Message::text(text)];
    frames.extend(messages.into_iter().flat_map(Frame::from_message));
    for frame in frames {
        let before = format!("{frame:?}");
        let after = Frame::from_message(frame.into_message()).unwrap();
        assert_eq!(format!("{after:?}"), before);
    }
}

/// Each line is what one stream brings before it is cut.
pub async fn tether(bytes: &[u8]) {
    let _ = Opening::read(&mut &bytes[..]).await;
    let flow = [Flow::Standard, Flow::Frugal][bytes.len() % 2];
    let (mut tether, carrier) = Tether::new(flow, &Buffers::of_frontend());
    for (index, frames) in bytes.split(|&byte| byte == b'\n').enumerate() {
        let _ = tether.write(b"something for the peer to acknowledge").await;
        let (ours, mut theirs) = tokio::io::duplex(9);
        let stream = BufReader::new(join(ours, sink()));
        let send = async move { theirs.write_all(frames).await };
        let _ = tokio::join!(carrier.carry(stream, index == 0, Vec::new()), send);
    }
    drop(carrier);
    let mut received = Vec::new();
    let _ = tether.read_to_end(&mut received).await;
    let mut sent = bytes.iter();
    assert!(received.iter().all(|byte| sent.any(|one| one == byte)));
}
