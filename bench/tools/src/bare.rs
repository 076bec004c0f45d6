//! The least that an encrypted tunnel must do for a download: `bench-bare-relay FILE`.
//!
//! Prints the port it listens on, and answers every request with `FILE`. One thread reads the file
//! and seals it in place, as an executor would. Across a TCP connection, another opens it in place and
//! writes it to the caller, as a frontend would. There is no HTTP parser, multiplexer or TLS library.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::{process, thread};

use anyhow::Context;
use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

/// TLS's largest.
const RECORD: usize = 16 * 1024;
const TAG: usize = 16;
/// What one system call moves. On the wire its records come first, and then their tags.
const BATCH: usize = 256 * 1024;

/// One end of the tunnel.
struct End {
    tunnel: TcpStream,
    key: LessSafeKey,
    records: u128,
    buffer: Vec<u8>,
}

fn main() -> anyhow::Result<()> {
    let path = std::env::args().nth(1);
    let path = path.context("usage: bench-bare-relay FILE")?;
    let size = std::fs::metadata(&path).context(path.clone())?.len() as usize;
    let mut secret = [0; 16];
    aws_lc_rs::rand::fill(&mut secret)?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut far = End::new(TcpStream::connect(listener.local_addr()?)?, &secret)?;
    let mut near = End::new(listener.accept()?.0, &secret)?;
    thread::spawn(move || {
        loop {
            if let Err(error) = far.send(&path, size) {
                eprintln!("cannot send {path}: {error}");
                process::exit(1);
            }
        }
    });
    println!("{}", listener.local_addr()?.port());
    loop {
        near.answer(listener.accept()?.0, size)?;
    }
}

impl End {
    fn new(tunnel: TcpStream, secret: &[u8]) -> anyhow::Result<Self> {
        tunnel.set_nodelay(true)?;
        Ok(Self {
            tunnel,
            key: LessSafeKey::new(UnboundKey::new(&AES_128_GCM, secret)?),
            records: 0,
            buffer: vec![0; sealed_size(BATCH)],
        })
    }

    /// Waits to be asked with one byte.
    fn send(&mut self, path: &str, size: usize) -> anyhow::Result<()> {
        self.tunnel.read_exact(&mut [0])?;
        let mut file = File::open(path)?;
        for length in batches(size) {
            let batch = &mut self.buffer[..sealed_size(length)];
            let (data, tags) = batch.split_at_mut(length);
            file.read_exact(data)?;
            for (record, tag) in data.chunks_mut(RECORD).zip(tags.chunks_mut(TAG)) {
                let nonce = next_nonce(&mut self.records)?;
                let made = (self.key).seal_in_place_separate_tag(nonce, Aad::empty(), record)?;
                tag.copy_from_slice(made.as_ref());
            }
            self.tunnel.write_all(batch)?;
        }
        Ok(())
    }

    fn answer(&mut self, mut caller: TcpStream, size: usize) -> anyhow::Result<()> {
        for line in BufReader::new(&caller).lines() {
            if line?.is_empty() {
                break;
            }
        }
        self.tunnel.write_all(&[0])?;
        caller.set_nodelay(true)?;
        let head = format!("HTTP/1.0 200 OK\r\nContent-Length: {size}\r\n\r\n");
        caller.write_all(head.as_bytes())?;
        for length in batches(size) {
            let batch = &mut self.buffer[..sealed_size(length)];
            self.tunnel.read_exact(batch)?;
            let (data, tags) = batch.split_at_mut(length);
            for (record, tag) in data.chunks_mut(RECORD).zip(tags.chunks(TAG)) {
                let nonce = next_nonce(&mut self.records)?;
                (self.key).open_in_place_separate_tag(nonce, Aad::empty(), tag, record)?;
            }
            caller.write_all(data)?;
        }
        Ok(())
    }
}

/// The length of each.
fn batches(size: usize) -> impl Iterator<Item = usize> {
    let starts = (0..size).step_by(BATCH);
    starts.map(move |start| BATCH.min(size - start))
}

fn sealed_size(length: usize) -> usize {
    length + length.div_ceil(RECORD) * TAG
}

fn next_nonce(records: &mut u128) -> anyhow::Result<Nonce> {
    *records += 1;
    let bytes = records.to_le_bytes();
    Ok(Nonce::try_assume_unique_for_key(&bytes[..NONCE_LEN])?)
}
