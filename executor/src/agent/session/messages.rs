//! The messages in a log, read as if its other lines were not between them.

use std::io::{self, BufRead, BufReader, ErrorKind};

use parking_lot::Mutex;

use crate::agent::text::{Rope, Source};

/// The least distance between two places that are remembered, and what is read at once.
const STRIDE: usize = 32 * 1024;

pub(super) struct Messages {
    /// Whole lines. Those that are objects are the messages.
    log: Rope,
    /// Where reads have ended, in order, so that the next one need not begin at the start.
    marks: Mutex<Vec<Place>>,
}

#[derive(Clone, Copy, Default)]
struct Place {
    in_messages: u64,
    in_log: u64,
    /// Whether it is in the middle of a message, and not at the start of any line.
    is_inside: bool,
}

impl Messages {
    pub(super) fn new(log: Rope) -> Self {
        Self {
            log,
            marks: Mutex::new(vec![Place::default()]),
        }
    }

    /// Where in the log the first `size` bytes of messages end.
    pub(super) fn end_of(&self, size: u64) -> io::Result<u64> {
        Ok(self.read(&mut [], size)?.in_log)
    }

    /// Returns the place after what it has read.
    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<Place> {
        let end = offset + buffer.len() as u64;
        let mut place = {
            let marks = self.marks.lock();
            marks[marks.partition_point(|mark| mark.in_messages <= offset) - 1]
        };
        let log = self.log.slice(place.in_log..u64::MAX);
        let mut log = BufReader::with_capacity(STRIDE, log.reader());
        while place.in_messages < end {
            let bytes = log.fill_buf()?;
            let first = *bytes.first().ok_or(ErrorKind::UnexpectedEof)?;
            if !place.is_inside && first != b'{' {
                place.in_log += log.skip_until(b'\n')? as u64;
                continue;
            }
            let is_wanted = place.in_messages >= offset;
            let room = if is_wanted { end } else { offset } - place.in_messages;
            let bytes = &bytes[..room.min(bytes.len() as u64) as usize];
            let line_end = memchr::memchr(b'\n', bytes);
            let size = line_end.map_or(bytes.len(), |at| at + 1);
            if is_wanted {
                let at = (place.in_messages - offset) as usize;
                buffer[at..at + size].copy_from_slice(&bytes[..size]);
            }
            log.consume(size);
            place = Place {
                in_messages: place.in_messages + size as u64,
                in_log: place.in_log + size as u64,
                is_inside: line_end.is_none(),
            };
        }
        let mut marks = self.marks.lock();
        if end >= marks[marks.len() - 1].in_messages + STRIDE as u64 {
            marks.push(place);
        }
        Ok(place)
    }
}

impl Source for Messages {
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read(buffer, offset).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_range_reads_as_it_would_without_the_other_lines(
            lines in vec((any::<bool>(), prop_oneof![0..4usize, 0..2 * STRIDE]), 1..12),
            reads in vec((0.0..1.0, 0..2 * STRIDE), 1..8),
        ) {
            let (mut log, mut expected) = (String::new(), String::new());
            for (number, (is_message, size)) in lines.into_iter().enumerate() {
                let line = format!("{}{number}\n", "{".repeat(size + 1));
                log += if is_message { "" } else { "\"" };
                log += &line;
                expected += if is_message { &line } else { "" };
            }
            let messages = Messages::new(log.into());
            for (start, size) in reads {
                let start = (start * expected.len() as f64) as usize;
                let mut read = vec![0; size.min(expected.len() - start)];
                messages.fill(&mut read, start as u64).unwrap();
                prop_assert!(read == expected.as_bytes()[start..start + read.len()]);
            }
            prop_assert!(messages.fill(&mut [0], expected.len() as u64).is_err());
        }
    }
}
