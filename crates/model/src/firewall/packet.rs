//! The packets and traffic that a firewall is evaluated for.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
    Forward,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tcp,
    Udp,
    Other(u8),
}

impl Protocol {
    pub(super) fn number(self) -> u8 {
        match self {
            Self::Tcp => 6,
            Self::Udp => 17,
            Self::Other(number) => number,
        }
    }

    /// The name, for a protocol that has ports.
    pub(super) fn name_if_it_has_ports(self) -> Option<&'static str> {
        match self.number() {
            6 => Some("tcp"),
            17 => Some("udp"),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet {
    pub direction: Direction,
    pub protocol: Protocol,
    /// `0.0.0.0` or `::` for an address that is not known.
    pub source: IpAddr,
    pub destination: IpAddr,
    /// None: an ephemeral port.
    pub source_port: Option<u16>,
    pub destination_port: Option<u16>,
    /// None: unknown. It is then `lo` when an address is a loopback one or both are the same, and otherwise not `lo`.
    pub in_interface: Option<String>,
    pub out_interface: Option<String>,
    /// True for a reply in an established connection, false for the connection's first packet.
    pub reply: bool,
    /// A Service packet whose addresses are given as they are after DNAT. To have the host's own rules translate a
    /// packet, give the Service's address and leave this false.
    pub dnat: bool,
    /// With `dnat`, the Service that was dialled. Without it, the packet may or may not be marked for masquerading.
    pub service: Option<SocketAddr>,
    /// The owner of the local socket. None: unknown.
    pub uid: Option<u32>,
}

impl Packet {
    /// A connection's first packet, from an ephemeral port, with unknown interfaces and owner.
    pub fn new(
        direction: Direction,
        protocol: Protocol,
        source: IpAddr,
        destination: IpAddr,
        port: Option<u16>,
    ) -> Self {
        Self {
            direction,
            protocol,
            source,
            destination,
            source_port: None,
            destination_port: port,
            in_interface: None,
            out_interface: None,
            reply: false,
            dnat: false,
            service: None,
            uid: None,
        }
    }

    /// The packet that goes the other way in the same connection.
    pub fn to_reply(&self) -> Self {
        Self {
            direction: match self.direction {
                Direction::In => Direction::Out,
                Direction::Out => Direction::In,
                Direction::Forward => Direction::Forward,
            },
            source: self.destination,
            destination: self.source,
            source_port: self.destination_port,
            destination_port: self.source_port,
            in_interface: self.out_interface.clone(),
            out_interface: self.in_interface.clone(),
            reply: !self.reply,
            ..*self
        }
    }

    /// An IPv4-mapped address travels as IPv4.
    pub(super) fn canonical(&self) -> Self {
        Self { source: self.source.to_canonical(), destination: self.destination.to_canonical(), ..self.clone() }
    }

    /// Whether the host is talking to itself.
    pub(super) fn is_loopback(&self) -> bool {
        let interface = match self.direction {
            Direction::In => &self.in_interface,
            Direction::Out => &self.out_interface,
            Direction::Forward => return false,
        };
        match interface {
            Some(name) => name == "lo",
            None => self.source == self.destination || self.source.is_loopback() || self.destination.is_loopback(),
        }
    }
}

/// The packets to allow. None means any. The direction comes from the [`Stop`](super::Stop).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub protocol: Option<Protocol>,
    pub source: Option<IpNet>,
    pub destination: Option<IpNet>,
    pub source_port: Option<u16>,
    pub destination_port: Option<u16>,
    /// Only replies in established connections.
    pub reply: bool,
}

impl From<&Packet> for Traffic {
    fn from(packet: &Packet) -> Self {
        let known = |address: IpAddr| (!address.is_unspecified()).then(|| address.to_canonical().into());
        Self {
            protocol: Some(packet.protocol),
            // An outgoing packet always comes from this host, and its source address can change.
            source: known(packet.source).filter(|_| packet.direction != Direction::Out),
            destination: known(packet.destination),
            source_port: packet.source_port,
            destination_port: packet.destination_port,
            reply: packet.reply,
        }
    }
}
