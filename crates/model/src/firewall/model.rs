//! Rules in one form, whichever program wrote them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use super::logic::{Pattern, Truth};

/// Where connection tracking and the two kinds of NAT sit among a hook's chains.
pub const CONNTRACK_PRIORITY: i64 = -200;
pub const DNAT_PRIORITY: i64 = -100;
pub const SNAT_PRIORITY: i64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Nft,
    IptablesNft,
    IptablesLegacy,
}

impl Backend {
    pub fn program(self, family: Family) -> &'static str {
        match (self, family) {
            (Self::Nft, _) => "nft",
            (Self::IptablesNft, Family::Ip6) => "ip6tables-nft",
            (Self::IptablesNft, _) => "iptables-nft",
            (Self::IptablesLegacy, Family::Ip6) => "ip6tables-legacy",
            (Self::IptablesLegacy, _) => "iptables-legacy",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    Ip,
    Ip6,
    Inet,
    Netdev,
}

impl Family {
    /// None for `arp` and `bridge`, which do not see routed packets.
    pub fn named(name: &str) -> Option<Self> {
        [Self::Ip, Self::Ip6, Self::Inet, Self::Netdev].into_iter().find(|family| family.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ip => "ip",
            Self::Ip6 => "ip6",
            Self::Inet => "inet",
            Self::Netdev => "netdev",
        }
    }

    pub fn carries(self, address: IpAddr) -> bool {
        self != if address.is_ipv4() { Self::Ip6 } else { Self::Ip }
    }
}

#[derive(Clone, Debug)]
pub struct Table {
    pub backend: Backend,
    pub family: Family,
    pub name: String,
    /// No for a dormant table.
    pub awake: Truth,
    /// Only the process that made it may change it.
    pub is_owned: bool,
    pub chains: BTreeMap<String, Chain>,
}

impl Table {
    pub fn new(backend: Backend, family: Family, name: &str) -> Self {
        Self { backend, family, name: name.to_owned(), awake: Truth::Yes, is_owned: false, chains: BTreeMap::new() }
    }

    pub fn is_in_nftables(&self) -> bool {
        self.backend != Backend::IptablesLegacy
    }

    /// Quotes a rule, or with none the chain's policy.
    pub fn quote(&self, chain: &str, rule: Option<&ChainRule>) -> String {
        let (program, family, table) = (self.backend.program(self.family), self.family.name(), &self.name);
        match (self.backend, rule) {
            (_, Some(ChainRule { place, text, is_from_nft: true, .. })) => {
                format!("nft: table {family} {table}, chain {chain}, handle {place}: {text}")
            }
            (Backend::Nft, None) => format!("nft: table {family} {table}, chain {chain}: policy drop"),
            (_, Some(ChainRule { place, text, .. })) => format!("{program}: {table} {chain}, rule {place}: {text}"),
            (_, None) => format!("{program}: {table} {chain} policy DROP"),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Chain {
    pub base: Option<Base>,
    pub rules: Vec<ChainRule>,
}

/// What makes a chain a base chain.
#[derive(Clone, Debug)]
pub struct Base {
    pub hook: Hook,
    pub priority: i64,
    pub is_nat: bool,
    pub drops_by_policy: bool,
    /// Which packets it sees: ingress and egress chains are tied to devices.
    pub sees: Test,
}

impl Base {
    /// The kernel runs every NAT chain from one fixed place, where their own priorities only order them.
    pub fn position(&self) -> i64 {
        match (self.is_nat, self.hook) {
            (false, _) => self.priority,
            (true, Hook::Prerouting | Hook::Output) => DNAT_PRIORITY,
            (true, _) => SNAT_PRIORITY,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Ingress,
    Prerouting,
    Input,
    Forward,
    Output,
    Postrouting,
    Egress,
}

impl Hook {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "ingress" => Self::Ingress,
            "prerouting" => Self::Prerouting,
            "input" => Self::Input,
            "forward" => Self::Forward,
            "output" => Self::Output,
            "postrouting" => Self::Postrouting,
            "egress" => Self::Egress,
            _ => return None,
        })
    }
}

#[derive(Clone, Debug)]
pub struct ChainRule {
    /// The nft handle, or the iptables rule number.
    pub place: u64,
    pub text: String,
    pub steps: Vec<Step>,
    /// The place and the text are nft's.
    pub is_from_nft: bool,
    /// Holds something that only nft can have written.
    pub is_native: bool,
}

#[derive(Clone, Debug)]
pub enum Step {
    Test(Test),
    SetMark(Expr),
    SetConnectionMark(Expr),
    NoTrack,
    Act(Action),
    Map(Expr, Arc<[(Pattern, Action)]>),
}

/// What ends a rule.
#[derive(Clone, Debug)]
pub enum Action {
    Accept,
    Drop,
    Reject,
    Continue,
    Return,
    Jump(String),
    Goto(String),
    /// DNAT or REDIRECT, to one of these.
    Divert(Vec<Target>),
    Masquerade,
    /// May accept, drop or go on: a queue to user space, or something that is not understood.
    Opaque,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub address: Change<IpAddr>,
    pub port: Change<u16>,
    /// REDIRECT: to this host itself.
    pub is_local: bool,
}

impl Target {
    pub const UNKNOWN: Self = Self { address: Change::Unknown, port: Change::Unknown, is_local: false };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change<T> {
    Kept,
    To(T),
    Unknown,
}

#[derive(Clone, Debug)]
pub enum Test {
    In(Expr, Arc<[Pattern]>),
    Not(Box<Test>),
    Any(Vec<Test>),
    Always(Truth),
}

impl Test {
    pub const UNKNOWN: Self = Self::Always(Truth::Maybe);

    pub fn is(expr: impl Into<Expr>, pattern: Pattern) -> Self {
        Self::In(expr.into(), [pattern].into())
    }

    pub fn equals(expr: impl Into<Expr>, number: u128) -> Self {
        Self::is(expr, Pattern::exactly(number))
    }

    pub fn has_any_bit(expr: impl Into<Expr>, bits: u128) -> Self {
        Self::equals(expr.into().masked(bits), 0).negated_if(true)
    }

    pub fn negated_if(self, negate: bool) -> Self {
        if negate { Self::Not(Box::new(self)) } else { self }
    }
}

#[derive(Clone, Debug)]
pub enum Expr {
    Field(Field),
    Number(u128),
    /// A number from the first to the second, picked at random or by a hash.
    Pick(u128, u128),
    Bitwise(Operator, Box<Expr>, Box<Expr>),
    Tuple(Vec<Expr>),
    Unknown,
}

impl Expr {
    pub fn with(self, operator: Operator, other: Self) -> Self {
        Self::Bitwise(operator, Box::new(self), Box::new(other))
    }

    pub fn masked(self, mask: u128) -> Self {
        self.with(Operator::And, Self::Number(mask))
    }
}

impl From<Field> for Expr {
    fn from(field: Field) -> Self {
        Self::Field(field)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Operator {
    And,
    Or,
    Xor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    IpVersion,
    Protocol,
    Source,
    Destination,
    SourcePort,
    DestinationPort,
    SourceType,
    DestinationType,
    InInterface,
    OutInterface,
    TcpFlags,
    Fragment,
    Length,
    PacketType,
    Mark,
    Uid,
    ConnectionState,
    ConnectionStatus,
    ConnectionMark,
    Direction,
    OriginalSource,
    OriginalDestination,
    OriginalDestinationPort,
}
