//! A slow, distant link on loopback: `bench-relay PORT ROUND_TRIP_MS MBIT_PER_S`.
//!
//! Prints the port it listens on and carries each connection to `PORT`. A rate of 0 is no limit.
//! Like a bloated router it drops nothing: what the link cannot carry yet waits in a deep queue.

use std::error::Error;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// Packets queued each way on a connection: 4 s of a limited link, or up to 256 MB.
const QUEUE: usize = 4096;
const MAX_PACKET: usize = 64 * 1024;

/// One direction of the link. All connections share its rate.
struct Lane {
    delay: Duration,
    bytes_per_second: Option<usize>,
    busy_until: Mutex<Instant>,
}

struct Packet {
    due: Instant,
    /// Empty at the end of the stream, which is delayed like the rest.
    bytes: Vec<u8>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [port, round_trip_ms, megabits] = &arguments[..] else {
        return Err("usage: bench-relay PORT ROUND_TRIP_MS MBIT_PER_S".into());
    };
    let port: u16 = port.parse()?;
    let delay = Duration::from_millis(round_trip_ms.parse()?) / 2;
    let megabits: usize = megabits.parse()?;
    let [out, back] = [(); 2].map(|()| {
        &*Box::leak(Box::new(Lane {
            delay,
            bytes_per_second: (megabits > 0).then_some(megabits * 1_000_000 / 8),
            busy_until: Mutex::new(Instant::now()),
        }))
    });
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    println!("{}", listener.local_addr()?.port());
    loop {
        let (near, _) = listener.accept()?;
        let joined = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).and_then(|far| {
            out.carry(near.try_clone()?, far.try_clone()?)?;
            back.carry(far, near)
        });
        if let Err(error) = joined {
            eprintln!("cannot relay to port {port}: {error}");
        }
    }
}

impl Lane {
    fn carry(&'static self, from: TcpStream, to: TcpStream) -> io::Result<()> {
        to.set_nodelay(true)?;
        let (sender, receiver) = sync_channel(QUEUE);
        thread::spawn(move || self.enqueue(from, sender));
        thread::spawn(move || deliver(receiver, to));
        Ok(())
    }

    fn enqueue(&self, mut from: TcpStream, queue: SyncSender<Packet>) {
        // A millisecond of the link at a time, so that a limited rate is smooth.
        let size = self.bytes_per_second.map_or(MAX_PACKET, |rate| rate / 1000);
        let mut buffer = vec![0; size.min(MAX_PACKET)];
        loop {
            // A reset ends the stream as a close does.
            let length = from.read(&mut buffer).unwrap_or(0);
            let packet = Packet {
                due: self.arrival(length),
                bytes: buffer[..length].to_vec(),
            };
            if queue.send(packet).is_err() || length == 0 {
                return;
            }
        }
    }

    /// Books the link for `length` bytes, and says when they reach the other end.
    fn arrival(&self, length: usize) -> Instant {
        let seconds = (self.bytes_per_second).map_or(0.0, |rate| length as f64 / rate as f64);
        let mut busy_until = (self.busy_until.lock()).unwrap_or_else(PoisonError::into_inner);
        *busy_until = Instant::now().max(*busy_until) + Duration::from_secs_f64(seconds);
        *busy_until + self.delay
    }
}

fn deliver(queue: Receiver<Packet>, mut to: TcpStream) -> io::Result<()> {
    for packet in queue {
        thread::sleep(packet.due.saturating_duration_since(Instant::now()));
        to.write_all(&packet.bytes)?;
    }
    to.shutdown(Shutdown::Write)
}
