//! Which addresses are on the public internet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Networks and their prefixes' lengths: this host, private, shared, loopback, link-local, protocol
/// assignments, benchmarking, multicast and reserved. The last is the host of Azure's machines.
const INNER: [([u8; 4], u32); 11] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([224, 0, 0, 0], 3),
    ([168, 63, 129, 16], 32),
];

pub(super) fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    let differs = |&(network, length): &([u8; 4], u32)| {
        (address.to_bits() ^ u32::from_be_bytes(network)).leading_zeros() < length
    };
    INNER.iter().all(differs)
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let inside =
        |high: u16, low: u16| is_public_v4((u32::from(high) << 16 | u32::from(low)).into());
    match address.segments() {
        // NAT64 and 6to4 lead to the IPv4 address that they hold.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => inside(high, low),
        // Protocol assignments, Teredo among them.
        [0x2001, ..0x200, ..] => false,
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_ends_where_it_should_in_every_wrapping() {
        let inner = "0.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.9.9.9 169.254.169.254 172.16.0.0
            172.31.255.255 192.0.0.170 192.168.0.1 198.19.255.255 224.0.0.1 255.255.255.255 168.63.129.16
            :: ::1 ::10.0.0.1 ::ffff:127.0.0.1 64:ff9b::169.254.0.1 64:ff9b:1::1 2002:a00:1:: 2001::1
            fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1";
        let public = "1.1.1.1 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 198.20.0.0
            223.255.255.255 168.63.129.17 ::ffff:1.1.1.1 64:ff9b::1.1.1.1 2002:101:101:: 2001:200::1 2a00::1";
        for (list, expected) in [(inner, false), (public, true)] {
            for text in list.split_whitespace() {
                assert_eq!(is_public(text.parse().unwrap()), expected, "{text}");
            }
        }
    }
}
