//! The multiplexer's frames, for `fuzz/`.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex, join, sink};

use super::handshake::Welcome;
use super::{Buffers, Driver, Flow, Pulse};

/// Either end stops when its peer hangs up, and its streams then give only what the peer sent.
pub async fn frames(bytes: &[u8]) {
    for is_frontend in [true, false] {
        let terms = Welcome {
            timeout: Duration::from_secs(3600),
            flow: [Flow::Standard, Flow::Frugal][bytes.len() % 2],
        };
        let (ours, mut theirs) = duplex(29);
        let driver = Driver::on(join(ours, sink()), Pulse::new(), terms);
        let send = async move {
            tokio::task::yield_now().await;
            theirs.write_all(bytes).await
        };
        let mut streams = Vec::new();
        if is_frontend {
            let (opener, run) = driver.into_frontend(Buffers::of_frontend());
            streams.extend((0..3).filter_map(|_| opener.open()));
            for stream in &mut streams {
                let _ = stream.write(b"a request").await;
            }
            let _ = tokio::join!(run, send);
        } else {
            let accept = |stream| streams.push(stream);
            let run = driver.run_executor(Buffers::of_frontend(), accept, std::future::pending());
            let _ = tokio::join!(run, send);
        }
        for mut stream in streams {
            let (mut received, mut sent) = (Vec::new(), bytes.iter());
            let _ = stream.read_to_end(&mut received).await;
            assert!(received.iter().all(|byte| sent.any(|one| one == byte)));
        }
    }
}
