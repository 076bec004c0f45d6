//! The kernel's tables of TCP sockets.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::path::Path;

use towline_shared::ApiError;

use crate::files::{OnPath, is_missing};

/// `TCP_LISTEN`, as the tables write it.
const LISTEN: &str = "0A";

#[derive(Debug, PartialEq)]
pub(super) struct Listener {
    pub(super) address: IpAddr,
    pub(super) port: NonZeroU16,
    pub(super) inode: u64,
}

/// Reads the tables in `directory` a line at a time, since they also hold every connection.
pub(super) fn each_listener(
    directory: &Path,
    mut visit: impl FnMut(Listener),
) -> Result<(), ApiError> {
    for (name, is_optional) in [("tcp", false), ("tcp6", true)] {
        let path = directory.join(name);
        let table = match File::open(&path) {
            // The kernel has no IPv6.
            Err(error) if is_optional && is_missing(&error) => continue,
            table => table.on("list ports from", &path)?,
        };
        for line in BufReader::new(table).lines() {
            if let Some(listener) = parse(&line.on("list ports from", &path)?) {
                visit(listener);
            }
        }
    }
    Ok(())
}

/// `None` for the heading, and for a socket that does not listen.
fn parse(line: &str) -> Option<Listener> {
    let mut columns = line.split_ascii_whitespace();
    let (address, port) = columns.nth(1)?.split_once(':')?;
    columns.nth(1).filter(|&state| state == LISTEN)?;
    Some(Listener {
        address: parse_address(address)?,
        port: NonZeroU16::new(u16::from_str_radix(port, 16).ok()?)?,
        inode: columns.nth(5)?.parse().ok()?,
    })
}

/// Each four bytes of an address are written as a number in the machine's byte order.
fn parse_address(text: &str) -> Option<IpAddr> {
    let mut bytes = hex::decode(text).ok()?;
    if cfg!(target_endian = "little") {
        bytes.chunks_mut(4).for_each(<[u8]>::reverse);
    }
    let v4 = <[u8; 4]>::try_from(&*bytes).map(IpAddr::from);
    let address = v4.or_else(|_| <[u8; 16]>::try_from(&*bytes).map(IpAddr::from));
    // Java binds 127.0.0.1 as ::ffff:127.0.0.1.
    Some(address.ok()?.to_canonical())
}

#[cfg(test)]
#[cfg(target_endian = "little")]
mod tests {
    use super::*;

    const TCP: &str = "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode
   0: 0100007F:1F40 00000000:0000 0A 00000000:00000000 00:00000000 00000000  1000        0 283 1 0000000000000000 100 0 0 10 0
   1: 0100007F:B012 0100007F:1F40 01 00000000:00000000 00:00000000 00000000  1000        0 5136 1 0000000000000000 20 4 0 94 146
";

    #[test]
    fn only_the_table_for_ipv6_may_be_missing() {
        let directory = tempfile::tempdir().unwrap();
        let error = each_listener(directory.path(), drop).unwrap_err();
        assert!(error.message().contains("/tcp:"), "{}", error.message());

        std::fs::write(directory.path().join("tcp"), TCP).unwrap();
        let mut found = Vec::new();
        each_listener(directory.path(), |listener| found.push(listener)).unwrap();
        let listener = Listener {
            address: [127, 0, 0, 1].into(),
            port: 8000.try_into().unwrap(),
            inode: 283,
        };
        assert_eq!(found, [listener]);
    }

    #[test]
    fn an_ipv6_address_is_read_and_a_mapped_one_is_ipv4() {
        for (text, address) in [
            ("00000000000000000000000001000000", "::1"),
            ("B80D0120000000000000000002000000", "2001:db8::2"),
            ("0000000000000000FFFF00000100007F", "127.0.0.1"),
        ] {
            assert_eq!(parse_address(text), address.parse().ok());
        }
    }
}
