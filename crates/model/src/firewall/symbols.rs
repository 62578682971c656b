//! The numbers behind the words that nft and iptables print.

use super::logic::address_number;
use super::model::Field;

pub const SYN: u128 = 0x02;
pub const ACK: u128 = 0x10;
pub const DONT_FRAGMENT: u128 = 0x4000;

pub const INVALID: u128 = 1;
pub const ESTABLISHED: u128 = 2;
pub const RELATED: u128 = 4;
pub const NEW: u128 = 8;
pub const UNTRACKED: u128 = 64;

pub const SEEN_REPLY: u128 = 2;
pub const ASSURED: u128 = 4;
pub const CONFIRMED: u128 = 8;
pub const SNAT: u128 = 16;
pub const DNAT: u128 = 32;

pub const UNICAST: u128 = 1;
pub const LOCAL: u128 = 2;
pub const BROADCAST: u128 = 3;
pub const MULTICAST: u128 = 5;

type Words = &'static [(&'static str, u128)];

#[rustfmt::skip]
fn words(field: Field) -> Words {
    match field {
        Field::IpVersion => &[("ipv4", 4), ("ip", 4), ("ipv6", 6), ("ip6", 6), ("arp", 0), ("vlan", 0), ("8021q", 0)],
        Field::Protocol => &[
            ("icmp", 1), ("igmp", 2), ("ipencap", 4), ("ipv4", 4), ("tcp", 6), ("egp", 8), ("udp", 17), ("dccp", 33),
            ("ipv6", 41), ("ipv6-route", 43), ("ipv6-frag", 44), ("rsvp", 46), ("gre", 47), ("esp", 50), ("ah", 51),
            ("ipv6-icmp", 58), ("icmpv6", 58), ("eigrp", 88), ("ospf", 89), ("ospfigp", 89), ("pim", 103),
            ("comp", 108), ("ipcomp", 108), ("vrrp", 112), ("l2tp", 115), ("sctp", 132), ("mh", 135),
            ("mobility-header", 135), ("udplite", 136),
        ],
        Field::TcpFlags => &[
            ("fin", 1), ("syn", SYN), ("rst", 4), ("psh", 8), ("ack", ACK), ("urg", 0x20), ("ecn", 0x40),
            ("cwr", 0x80), ("all", 0x3f), ("none", 0),
        ],
        Field::ConnectionState => &[
            ("invalid", INVALID), ("established", ESTABLISHED), ("related", RELATED), ("new", NEW),
            ("untracked", UNTRACKED),
        ],
        Field::ConnectionStatus => &[
            ("none", 0), ("expected", 1), ("seen-reply", SEEN_REPLY), ("seen_reply", SEEN_REPLY), ("assured", ASSURED),
            ("confirmed", CONFIRMED), ("snat", SNAT), ("dnat", DNAT), ("dying", 512),
        ],
        Field::SourceType | Field::DestinationType => &[
            ("unspec", 0), ("unicast", UNICAST), ("local", LOCAL), ("broadcast", BROADCAST), ("anycast", 4),
            ("multicast", MULTICAST), ("blackhole", 6), ("unreachable", 7), ("prohibit", 8),
        ],
        Field::PacketType => &[
            ("host", UNICAST), ("unicast", UNICAST), ("broadcast", BROADCAST), ("multicast", MULTICAST), ("other", 0),
        ],
        Field::Direction => &[("original", 0), ("reply", 1)],
        Field::Uid => &[("root", 0)],
        _ => &[],
    }
}

/// Reads a number, an address, or a word that the field knows.
pub fn number(field: Option<Field>, word: &str) -> Option<u128> {
    let known = field.map(words).unwrap_or_default().iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
    known
        .map(|(_, number)| *number)
        .or_else(|| u128::from_str_radix(word.strip_prefix("0x")?, 16).ok())
        .or_else(|| word.parse().ok())
        .or_else(|| word.parse().ok().map(address_number))
}
