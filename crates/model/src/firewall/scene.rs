//! How a packet looks to a rule at one place on its way through the host.

use std::cell::Cell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::logic::{Bits, Truth, Value, address_number};
use super::model::{
    CONNTRACK_PRIORITY, Change, DNAT_PRIORITY, Expr, Field, Hook, Operator, SNAT_PRIORITY, Target, Test,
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
    /// For an answer: the first packet was not tracked, so there is no connection to belong to.
    pub is_orphan: bool,
    /// Where DNAT sent the connection.
    pub diverted: Option<Target>,
    pub is_masqueraded: bool,
    /// The firewalld zone that took the packet.
    pub zone: Option<&'a str>,
}

impl PacketState<'_> {
    pub fn for_answer(&self) -> Self {
        Self {
            connection_mark: self.connection_mark,
            is_orphan: self.is_untracked,
            diverted: self.diverted,
            ..Self::default()
        }
    }
}

/// One end of the packet. An unknown address is None.
struct End {
    address: Option<IpAddr>,
    /// `Kept` stands for an ephemeral port.
    port: Change<u16>,
}

impl End {
    const UNKNOWN: Self = Self { address: None, port: Change::Unknown };

    fn new(address: IpAddr, port: Option<u16>) -> Self {
        Self { address: (!address.is_unspecified()).then_some(address), port: port.map_or(Change::Kept, Change::To) }
    }

    fn moved_to(self, target: Option<Target>) -> Self {
        let Some(target) = target else { return self };
        Self {
            address: match target.address {
                Change::Kept => self.address,
                Change::To(address) => Some(address),
                Change::Unknown => None,
            },
            port: if target.port == Change::Kept { self.port } else { target.port },
        }
    }

    fn address_value(&self) -> Value<'static> {
        self.address.map_or(Value::UNKNOWN, |address| Value::exactly(address_number(address)))
    }

    fn port_value(&self, protocol: Protocol) -> Value<'static> {
        match self.port {
            Change::To(port) => Value::exactly(port),
            Change::Kept if protocol.with_ports().is_some() => EPHEMERAL_PORT,
            _ => Value::UNKNOWN,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub packet: &'a Packet,
    pub hook: Hook,
    pub position: i64,
}

impl<'a> Scene<'a> {
    /// `work` counts the comparisons made.
    pub fn decide(&self, test: &Test, state: &PacketState, work: &Cell<usize>) -> Truth {
        match test {
            Test::In(expr, patterns) => {
                work.set(work.get().saturating_add(patterns.len()));
                let value = self.value(expr, state);
                Truth::any(patterns.iter().map(|pattern| pattern.admits(&value)))
            }
            Test::Not(test) => !self.decide(test, state, work),
            Test::Any(tests) => Truth::any(tests.iter().map(|test| self.decide(test, state, work))),
            Test::Always(truth) => *truth,
        }
    }

    pub fn value(&self, expr: &Expr, state: &PacketState) -> Value<'a> {
        match expr {
            Expr::Field(field) => self.field(*field, state),
            Expr::Number(number) => Value::exactly(*number),
            Expr::Pick(low, high) => Value::Between(*low, *high),
            Expr::Bitwise(operator, left, right) => {
                let (left, right) = (self.value(left, state).bits(), self.value(right, state).bits());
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
            Field::PacketType => Value::exactly(group_type(packet.destination).unwrap_or(symbols::UNICAST)),
            Field::Mark => Value::Bits(state.mark),
            Field::Uid => packet.uid.filter(|_| !self.is_arriving()).map_or(Value::UNKNOWN, Value::exactly),
            Field::ConnectionState => self.connection_state(state),
            Field::ConnectionStatus => self.connection_status(state),
            Field::ConnectionMark => Value::Bits(state.connection_mark),
            Field::Direction => Value::exactly(packet.reply),
            Field::OriginalSource => self.given_ends().0.address_value(),
            Field::OriginalDestination | Field::OriginalDestinationPort if packet.dnat => Value::UNKNOWN,
            Field::OriginalDestination => self.given_ends().1.address_value(),
            Field::OriginalDestinationPort => self.given_ends().1.port_value(packet.protocol),
        }
    }

    /// The dialler and the listener, as the caller gave them.
    fn given_ends(&self) -> (End, End) {
        let packet = self.packet;
        let source = End::new(packet.source, packet.source_port);
        let destination = End::new(packet.destination, packet.destination_port);
        if packet.reply { (destination, source) } else { (source, destination) }
    }

    fn source(&self, state: &PacketState) -> End {
        let packet = self.packet;
        let given = End::new(packet.source, packet.source_port);
        let is_past_snat = match self.hook {
            Hook::Input | Hook::Postrouting => self.position > SNAT_PRIORITY,
            hook => hook == Hook::Egress,
        };
        match (packet.reply, is_past_snat) {
            (true, true) if packet.dnat => End::UNKNOWN,
            (true, false) => given.moved_to(state.diverted),
            _ if state.is_masqueraded => End::UNKNOWN,
            _ => given,
        }
    }

    fn destination(&self, state: &PacketState) -> End {
        let packet = self.packet;
        let given = End::new(packet.destination, packet.destination_port);
        match (packet.reply, packet.dnat) {
            (true, _) => given,
            (false, true) if self.is_before(DNAT_PRIORITY) => End::UNKNOWN,
            (false, _) => given.moved_to(state.diverted),
        }
    }

    /// Whether the packet has yet to reach that priority of its first hook.
    fn is_before(&self, priority: i64) -> bool {
        match self.hook {
            Hook::Ingress => !self.packet.is_looped(),
            Hook::Prerouting => !self.packet.is_looped() && self.position < priority,
            Hook::Output => self.position < priority,
            _ => false,
        }
    }

    fn is_arriving(&self) -> bool {
        matches!(self.hook, Hook::Ingress | Hook::Prerouting | Hook::Input)
    }

    /// `own_way` is the way on which this end is the host itself.
    fn address_type(&self, end: &End, given: IpAddr, own_direction: Direction) -> Value<'a> {
        if end.address.is_some_and(|address| address.is_loopback()) {
            return Value::exactly(symbols::LOCAL);
        }
        let is_delivered = own_direction == Direction::In && self.hook == Hook::Input;
        if end.address != Some(given) && !given.is_unspecified() && !is_delivered {
            return Value::Between(symbols::UNICAST, symbols::LOCAL);
        }
        let is_own = is_delivered || self.packet.direction == own_direction || self.packet.is_looped();
        Value::exactly(group_type(given).unwrap_or(if is_own { symbols::LOCAL } else { symbols::UNICAST }))
    }

    fn interface(&self, name: &'a Option<String>) -> Value<'a> {
        match name {
            _ if self.packet.is_looped() => Value::Interface("lo"),
            Some(name) => Value::Interface(name),
            None => Value::NotLoopback,
        }
    }

    fn in_interface(&self) -> Value<'a> {
        if self.packet.direction == Direction::Out && !self.is_arriving() {
            return Value::Interface("");
        }
        self.interface(&self.packet.in_interface)
    }

    fn out_interface(&self, state: &PacketState) -> Value<'a> {
        let is_rerouted = state.diverted.is_some() && !self.packet.reply;
        match self.hook {
            _ if self.is_arriving() => Value::Interface(""),
            Hook::Forward if is_rerouted => Value::NotLoopback,
            Hook::Postrouting | Hook::Egress if is_rerouted => Value::UNKNOWN,
            _ => self.interface(&self.packet.out_interface),
        }
    }

    /// Whether `ct state established` would match an answer here.
    pub fn is_tracked(&self, state: &PacketState) -> bool {
        !(state.is_untracked || state.is_orphan || self.is_before(CONNTRACK_PRIORITY))
    }

    fn connection_state(&self, state: &PacketState) -> Value<'a> {
        Value::exactly(match () {
            () if state.is_untracked => symbols::UNTRACKED,
            () if self.is_before(CONNTRACK_PRIORITY) => symbols::INVALID,
            () if state.is_orphan && self.packet.protocol == Protocol::Tcp => symbols::INVALID,
            () if self.packet.reply && !state.is_orphan => symbols::ESTABLISHED,
            () => symbols::NEW,
        })
    }

    fn connection_status(&self, state: &PacketState) -> Value<'a> {
        if !self.is_tracked(state) {
            return Value::exactly(0u8);
        }
        let reply = self.packet.reply;
        let is_translated = self.packet.dnat && (reply || !self.is_before(DNAT_PRIORITY));
        let dnat = if is_translated || state.diverted.is_some() { symbols::DNAT } else { 0 };
        Value::Bits(match reply {
            true => Bits {
                ones: dnat | symbols::SEEN_REPLY | symbols::CONFIRMED,
                unknown: symbols::ASSURED | symbols::SNAT,
            },
            false => Bits::exactly(dnat | if state.is_masqueraded { symbols::SNAT } else { 0 }),
        })
    }

    /// The packet as a rule at this place must name it. None when NAT hides that.
    pub fn traffic(&self, state: &PacketState) -> Option<Traffic> {
        let port = |end: &End| match end.port {
            Change::To(port) => Some(Some(port)),
            Change::Kept => Some(None),
            Change::Unknown => None,
        };
        let (source, destination) = (self.source(state), self.destination(state));
        Some(Traffic::from(&Packet {
            source: source.address.or(self.packet.source.is_unspecified().then_some(self.packet.source))?,
            destination: destination.address.or(self
                .packet
                .destination
                .is_unspecified()
                .then_some(self.packet.destination))?,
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

fn group_type(address: IpAddr) -> Option<u128> {
    match address {
        IpAddr::V4(Ipv4Addr::BROADCAST) => Some(symbols::BROADCAST),
        _ => address.is_multicast().then_some(symbols::MULTICAST),
    }
}
