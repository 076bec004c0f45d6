//! SFTP packets, for `fuzz/`. They are parsed and never carried out.

use super::request::{parse, whole_packet};

pub fn sftp(mut input: &[u8]) {
    // A fuzzer seldom keeps a length right, so the fields are also tried without one.
    parse(input);
    while let Ok(Some(size)) = whole_packet(input) {
        let packet;
        (packet, input) = input.split_at(size);
        assert_eq!(parse(packet).0.to_be_bytes(), packet[5..9]);
    }
}
