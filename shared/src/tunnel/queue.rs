//! Bytes in order, which cost little more than their number however small the pieces that they came in.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};

/// A piece below this size is joined to its neighbours. A larger one is kept as it is, uncopied.
const SMALL_PIECE: usize = 2 * 1024;

/// Small pieces are joined up to this size.
const JOINED: usize = 16 * 1024;

#[derive(Default)]
pub struct Queue {
    chunks: VecDeque<Bytes>,
    /// The small pieces that follow the chunks.
    tail: Vec<u8>,
    len: usize,
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn push(&mut self, piece: Bytes) {
        if piece.is_empty() || (piece.len() < SMALL_PIECE && !self.is_empty()) {
            return self.push_small(&piece);
        }
        self.seal();
        self.len += piece.len();
        self.chunks.push_back(piece);
    }

    pub(super) fn push_small(&mut self, piece: &[u8]) {
        self.len += piece.len();
        self.tail.extend_from_slice(piece);
        if self.tail.len() >= JOINED {
            self.seal();
        }
    }

    /// Copies up to `limit` bytes of `pieces`, and returns how many.
    pub(super) fn push_copy(&mut self, pieces: &[IoSlice<'_>], limit: usize) -> usize {
        let count = total(pieces).min(limit);
        let mut copy = Vec::with_capacity(count);
        for piece in pieces {
            copy.extend_from_slice(&piece[..piece.len().min(count - copy.len())]);
        }
        self.push(copy.into());
        count
    }

    /// The first chunk, or up to `limit` bytes of it.
    pub(super) fn pop(&mut self, limit: usize) -> Option<Bytes> {
        if self.chunks.is_empty() {
            self.seal();
        }
        let first = self.chunks.front_mut().filter(|_| limit > 0)?;
        let chunk = match first.len() > limit {
            true => first.split_to(limit),
            false => self.chunks.pop_front()?,
        };
        self.len -= chunk.len();
        Some(chunk)
    }

    /// Takes out the first `count` bytes, a chunk at a time.
    pub(super) fn drain(&mut self, mut count: usize) -> impl Iterator<Item = Bytes> {
        std::iter::from_fn(move || self.pop(count).inspect(|chunk| count -= chunk.len()))
    }

    fn seal(&mut self) {
        if !self.tail.is_empty() {
            let exact = std::mem::take(&mut self.tail).into_boxed_slice();
            self.chunks.push_back(exact.into());
        }
    }
}

impl Extend<Bytes> for Queue {
    fn extend<I: IntoIterator<Item = Bytes>>(&mut self, pieces: I) {
        pieces.into_iter().for_each(|piece| self.push(piece));
    }
}

impl Buf for Queue {
    fn remaining(&self) -> usize {
        self.len
    }

    fn chunk(&self) -> &[u8] {
        self.chunks.front().map_or(&self.tail, |first| first)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let tail = Some(&*self.tail).filter(|tail| !tail.is_empty());
        let chunks = self.chunks.iter().map(|chunk| &**chunk).chain(tail);
        let filled = slices.iter_mut().zip(chunks);
        filled
            .map(|(slice, chunk)| *slice = IoSlice::new(chunk))
            .count()
    }

    fn advance(&mut self, count: usize) {
        self.drain(count).for_each(drop);
    }
}

pub(super) fn total(pieces: &[IoSlice<'_>]) -> usize {
    pieces.iter().map(|piece| piece.len()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn single_bytes_share_chunks_and_keep_their_order_among_large_pieces() {
        let (mut queue, mut expected) = (Queue::default(), Vec::new());
        for index in 0..100_000 {
            let size = if index % 25_000 == 7 { 5000 } else { 1 };
            let piece = vec![index as u8; size];
            expected.extend(&piece);
            queue.push(piece.into());
        }
        assert!(queue.chunks.len() < 20, "{}", queue.chunks.len());
        assert!(queue.copy_to_bytes(queue.len()) == expected);
    }
}
