//! The header of a frame, by yamux's specification.

/// `length` bytes follow.
pub(super) const DATA: u8 = 0;
/// The stream's sender may send `length` bytes more.
pub(super) const WINDOW_UPDATE: u8 = 1;
/// With [`SYN`] it asks for the same `length` back, with [`ACK`].
pub(super) const PING: u8 = 2;
pub(super) const GO_AWAY: u8 = 3;

/// The first frame of a stream.
pub(super) const SYN: u16 = 1;
/// The first frame back.
pub(super) const ACK: u16 = 2;
pub(super) const FIN: u16 = 4;
pub(super) const RST: u16 = 8;

#[derive(Debug, Clone, Copy)]
pub(super) struct Header {
    pub(super) kind: u8,
    pub(super) flags: u16,
    pub(super) stream: u32,
    pub(super) length: u32,
}

impl Header {
    pub(super) const SIZE: usize = 12;

    pub(super) fn new(kind: u8, flags: u16, stream: u32, length: usize) -> Self {
        Self {
            kind,
            flags,
            stream,
            length: length as u32,
        }
    }

    /// `None` for a version or a kind that yamux does not have.
    pub(super) fn decode(bytes: [u8; Self::SIZE]) -> Option<Self> {
        let [version, kind, f0, f1, s0, s1, s2, s3, length @ ..] = bytes;
        (version == 0 && kind <= GO_AWAY).then(|| Self {
            kind,
            flags: u16::from_be_bytes([f0, f1]),
            stream: u32::from_be_bytes([s0, s1, s2, s3]),
            length: u32::from_be_bytes(length),
        })
    }

    pub(super) fn encode(self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        bytes[1] = self.kind;
        bytes[2..4].copy_from_slice(&self.flags.to_be_bytes());
        bytes[4..8].copy_from_slice(&self.stream.to_be_bytes());
        bytes[8..].copy_from_slice(&self.length.to_be_bytes());
        bytes
    }

    pub(super) fn has(self, flags: u16) -> bool {
        self.flags & flags != 0
    }
}
