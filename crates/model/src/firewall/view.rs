//! The fields of a packet as a rule sees them at one hook and priority.

use std::cell::Cell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::logic::{Bits, Truth, Value, address_number};
use super::model::{
    CONNTRACK_PRIORITY, Change, DNAT_PRIORITY, Expr, Field, Hook, Match, Operator, SNAT_PRIORITY, Target,
};
use super::{Direction, Packet, Protocol, Traffic, symbols};

/// Linux's default `ip_local_port_range`.
const EPHEMERAL_PORT: Value = Value::Between(32768, 60999);

/// What the rules have done to the packet so far, on one branch.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PacketState<'a> {
    pub mark: Bits,
    pub connection_mark: Bits,
    pub is_untracked: bool,
    /// Set on a reply whose first packet was not tracked, so that conntrack has no entry for it.
    pub lacks_conntrack_entry: bool,
    /// Where DNAT sent the connection.
    pub dnat_target: Option<Target>,
    pub is_masqueraded: bool,
    /// The firewalld zone that took the packet.
    pub zone: Option<&'a str>,
}

impl PacketState<'_> {
    pub fn for_reply(&self) -> Self {
        Self {
            connection_mark: self.connection_mark,
            lacks_conntrack_entry: self.is_untracked,
            dnat_target: self.dnat_target,
            ..Self::default()
        }
    }
}

/// One end of the packet. An unknown address is None.
struct Endpoint {
    address: Option<IpAddr>,
    /// `Unchanged` stands for an ephemeral port.
    port: Change<u16>,
}

impl Endpoint {
    const UNKNOWN: Self = Self { address: None, port: Change::Unknown };

    fn new(address: IpAddr, port: Option<u16>) -> Self {
        Self {
            address: (!address.is_unspecified()).then_some(address),
            port: port.map_or(Change::Unchanged, Change::To),
        }
    }

    fn after_dnat(self, target: Option<Target>) -> Self {
        let Some(target) = target else { return self };
        Self {
            address: match target.address {
                Change::Unchanged => self.address,
                Change::To(address) => Some(address),
                Change::Unknown => None,
            },
            port: if target.port == Change::Unchanged { self.port } else { target.port },
        }
    }

    fn address_value(&self) -> Value<'static> {
        self.address.map_or(Value::UNKNOWN, |address| Value::exactly(address_number(address)))
    }

    fn port_value(&self, protocol: Protocol) -> Value<'static> {
        match self.port {
            Change::To(port) => Value::exactly(port),
            Change::Unchanged if protocol.name_if_it_has_ports().is_some() => EPHEMERAL_PORT,
            _ => Value::UNKNOWN,
        }
    }
}

#[derive(Clone, Copy)]
pub struct PacketView<'a> {
    pub packet: &'a Packet,
    pub hook: Hook,
    pub position: i64,
}

impl<'a> PacketView<'a> {
    /// `work` counts the comparisons made.
    pub fn evaluate(&self, condition: &Match, state: &PacketState, work: &Cell<usize>) -> Truth {
        match condition {
            Match::In(expr, patterns) => {
                work.set(work.get().saturating_add(patterns.len()));
                let value = self.value(expr, state);
                Truth::any(patterns.iter().map(|pattern| pattern.matches(&value)))
            }
            Match::Not(condition) => !self.evaluate(condition, state, work),
            Match::Any(conditions) => {
                Truth::any(conditions.iter().map(|condition| self.evaluate(condition, state, work)))
            }
            Match::Always(truth) => *truth,
        }
    }

    pub fn value(&self, expr: &Expr, state: &PacketState) -> Value<'a> {
        match expr {
            Expr::Field(field) => self.field(*field, state),
            Expr::Number(number) => Value::exactly(*number),
            Expr::Generated(low, high) => Value::Between(*low, *high),
            Expr::Bitwise(operator, left, right) => {
                let left = self.value(left, state).bits();
                let right = self.value(right, state).bits();
                Value::Bits(match operator {
                    Operator::And => left & right,
                    Operator::Or => left | right,
                    Operator::Xor => left ^ right,
                })
            }
            Expr::Tuple(parts) => Value::Tuple(parts.iter().map(|part| self.value(part, state)).collect()),
            Expr::Unknown => Value::UNKNOWN,
        }
    }

    fn field(&self, field: Field, state: &PacketState) -> Value<'a> {
        let packet = self.packet;
        match field {
            Field::IpVersion => Value::exactly(if packet.destination.is_ipv4() { 4u8 } else { 6 }),
            Field::Protocol => Value::exactly(packet.protocol.number()),
            Field::Source => self.source(state).address_value(),
            Field::Destination => self.destination(state).address_value(),
            Field::SourcePort => self.source(state).port_value(packet.protocol),
            Field::DestinationPort => self.destination(state).port_value(packet.protocol),
            Field::SourceType => self.address_type(&self.source(state), packet.source, Direction::Out),
            Field::DestinationType => self.address_type(&self.destination(state), packet.destination, Direction::In),
            Field::InInterface => self.in_interface(),
            Field::OutInterface => self.out_interface(state),
            Field::TcpFlags => Value::exactly(if packet.reply { symbols::SYN | symbols::ACK } else { symbols::SYN }),
            Field::Fragment => Value::Bits(Bits { ones: 0, unknown: symbols::DONT_FRAGMENT }),
            Field::Length if packet.protocol == Protocol::Tcp && !packet.reply => Value::Between(40, 100),
            Field::Length => Value::Between(28, 65535),
            Field::PacketType => Value::exactly(broadcast_or_multicast(packet.destination).unwrap_or(symbols::UNICAST)),
            Field::Mark => Value::Bits(state.mark),
            Field::Uid => packet.uid.filter(|_| !self.is_inbound_hook()).map_or(Value::UNKNOWN, Value::exactly),
            Field::ConnectionState => self.connection_state(state),
            Field::ConnectionStatus => self.connection_status(state),
            Field::ConnectionMark => Value::Bits(state.connection_mark),
            Field::Direction => Value::exactly(packet.reply),
            Field::OriginalSource => self.original_endpoints().0.address_value(),
            Field::OriginalDestination | Field::OriginalDestinationPort if packet.dnat => Value::UNKNOWN,
            Field::OriginalDestination => self.original_endpoints().1.address_value(),
            Field::OriginalDestinationPort => self.original_endpoints().1.port_value(packet.protocol),
        }
    }

    /// The client and the server, before any NAT.
    fn original_endpoints(&self) -> (Endpoint, Endpoint) {
        let packet = self.packet;
        let source = Endpoint::new(packet.source, packet.source_port);
        let destination = Endpoint::new(packet.destination, packet.destination_port);
        if packet.reply { (destination, source) } else { (source, destination) }
    }

    fn source(&self, state: &PacketState) -> Endpoint {
        let packet = self.packet;
        let original = Endpoint::new(packet.source, packet.source_port);
        let is_past_snat = match self.hook {
            Hook::Input | Hook::Postrouting => self.position > SNAT_PRIORITY,
            hook => hook == Hook::Egress,
        };
        match (packet.reply, is_past_snat) {
            (true, true) if packet.dnat => Endpoint::UNKNOWN,
            (true, false) => original.after_dnat(state.dnat_target),
            _ if state.is_masqueraded => Endpoint::UNKNOWN,
            _ => original,
        }
    }

    fn destination(&self, state: &PacketState) -> Endpoint {
        let packet = self.packet;
        let original = Endpoint::new(packet.destination, packet.destination_port);
        match (packet.reply, packet.dnat) {
            (true, _) => original,
            (false, true) if self.is_before(DNAT_PRIORITY) => Endpoint::UNKNOWN,
            (false, _) => original.after_dnat(state.dnat_target),
        }
    }

    /// Whether the packet has yet to reach that priority of its first hook.
    fn is_before(&self, priority: i64) -> bool {
        match self.hook {
            Hook::Ingress => !self.packet.is_loopback(),
            Hook::Prerouting => !self.packet.is_loopback() && self.position < priority,
            Hook::Output => self.position < priority,
            _ => false,
        }
    }

    fn is_inbound_hook(&self) -> bool {
        matches!(self.hook, Hook::Ingress | Hook::Prerouting | Hook::Input)
    }

    /// `own_direction` is the direction in which this endpoint is the host itself.
    fn address_type(&self, endpoint: &Endpoint, original: IpAddr, own_direction: Direction) -> Value<'a> {
        if endpoint.address.is_some_and(|address| address.is_loopback()) {
            return Value::exactly(symbols::LOCAL);
        }
        let is_delivered = own_direction == Direction::In && self.hook == Hook::Input;
        if endpoint.address != Some(original) && !original.is_unspecified() && !is_delivered {
            return Value::Between(symbols::UNICAST, symbols::LOCAL);
        }
        let is_own = is_delivered || self.packet.direction == own_direction || self.packet.is_loopback();
        Value::exactly(broadcast_or_multicast(original).unwrap_or(if is_own {
            symbols::LOCAL
        } else {
            symbols::UNICAST
        }))
    }

    fn interface(&self, name: &'a Option<String>) -> Value<'a> {
        match name {
            _ if self.packet.is_loopback() => Value::Interface("lo"),
            Some(name) => Value::Interface(name),
            None => Value::NotLoopback,
        }
    }

    fn in_interface(&self) -> Value<'a> {
        if self.packet.direction == Direction::Out && !self.is_inbound_hook() {
            return Value::Interface("");
        }
        self.interface(&self.packet.in_interface)
    }

    fn out_interface(&self, state: &PacketState) -> Value<'a> {
        let is_rerouted = state.dnat_target.is_some() && !self.packet.reply;
        match self.hook {
            _ if self.is_inbound_hook() => Value::Interface(""),
            Hook::Forward if is_rerouted => Value::NotLoopback,
            Hook::Postrouting | Hook::Egress if is_rerouted => Value::UNKNOWN,
            _ => self.interface(&self.packet.out_interface),
        }
    }

    /// Whether `ct state established` would match a reply here.
    pub fn is_tracked(&self, state: &PacketState) -> bool {
        !(state.is_untracked || state.lacks_conntrack_entry || self.is_before(CONNTRACK_PRIORITY))
    }

    fn connection_state(&self, state: &PacketState) -> Value<'a> {
        Value::exactly(if state.is_untracked {
            symbols::UNTRACKED
        } else if self.is_before(CONNTRACK_PRIORITY)
            || (state.lacks_conntrack_entry && self.packet.protocol == Protocol::Tcp)
        {
            symbols::INVALID
        } else if self.packet.reply && !state.lacks_conntrack_entry {
            symbols::ESTABLISHED
        } else {
            symbols::NEW
        })
    }

    fn connection_status(&self, state: &PacketState) -> Value<'a> {
        if !self.is_tracked(state) {
            return Value::exactly(0u8);
        }
        let reply = self.packet.reply;
        let is_translated = self.packet.dnat && (reply || !self.is_before(DNAT_PRIORITY));
        let dnat = if is_translated || state.dnat_target.is_some() { symbols::DNAT } else { 0 };
        Value::Bits(match reply {
            true => Bits {
                ones: dnat | symbols::SEEN_REPLY | symbols::CONFIRMED,
                unknown: symbols::ASSURED | symbols::SNAT,
            },
            false => Bits::exactly(dnat | if state.is_masqueraded { symbols::SNAT } else { 0 }),
        })
    }

    /// The traffic that a rule here must match to allow the packet. None if NAT makes that unknown.
    pub fn traffic(&self, state: &PacketState) -> Option<Traffic> {
        let port = |endpoint: &Endpoint| match endpoint.port {
            Change::To(port) => Some(Some(port)),
            Change::Unchanged => Some(None),
            Change::Unknown => None,
        };
        let address = |endpoint: &Endpoint, original: IpAddr| match endpoint.address {
            None if original.is_unspecified() => Some(original),
            address => address,
        };
        let source = self.source(state);
        let destination = self.destination(state);
        Some(Traffic::from(&Packet {
            source: address(&source, self.packet.source)?,
            destination: address(&destination, self.packet.destination)?,
            source_port: port(&source)?,
            destination_port: port(&destination)?,
            ..self.packet.clone()
        }))
    }

    /// REDIRECT sends the host's own packets to loopback, and others to the address of the interface they came in on.
    pub fn resolve(&self, target: Target) -> Target {
        let address = match (self.hook, self.packet.destination) {
            _ if !target.is_local => target.address,
            (Hook::Output, IpAddr::V4(_)) => Change::To(Ipv4Addr::LOCALHOST.into()),
            (Hook::Output, IpAddr::V6(_)) => Change::To(Ipv6Addr::LOCALHOST.into()),
            _ => Change::Unknown,
        };
        Target { address, ..target }
    }
}

fn broadcast_or_multicast(address: IpAddr) -> Option<u128> {
    match address {
        IpAddr::V4(Ipv4Addr::BROADCAST) => Some(symbols::BROADCAST),
        _ => address.is_multicast().then_some(symbols::MULTICAST),
    }
}
