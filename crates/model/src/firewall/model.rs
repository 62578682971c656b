//! One model for the rules of nftables and iptables.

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

    pub fn handles(self, address: IpAddr) -> bool {
        self != if address.is_ipv4() { Self::Ip6 } else { Self::Ip }
    }
}

#[derive(Clone, Debug)]
pub struct Table {
    pub backend: Backend,
    pub family: Family,
    pub name: String,
    /// No for a dormant table.
    pub is_active: Truth,
    /// The table has nft's `owner` flag: only the process that created it may change it.
    pub is_owned: bool,
    pub chains: BTreeMap<String, Chain>,
}

impl Table {
    pub fn new(backend: Backend, family: Family, name: &str) -> Self {
        Self { backend, family, name: name.to_owned(), is_active: Truth::Yes, is_owned: false, chains: BTreeMap::new() }
    }

    pub fn is_in_nftables(&self) -> bool {
        self.backend != Backend::IptablesLegacy
    }

    /// Quotes the rule, or the chain's policy if there is no rule.
    pub fn quote(&self, chain: &str, rule: Option<&ChainRule>) -> String {
        let program = self.backend.program(self.family);
        let family = self.family.name();
        let table = &self.name;
        match (self.backend, rule) {
            (_, Some(ChainRule { number, text, is_from_nft: true, .. })) => {
                format!("nft: table {family} {table}, chain {chain}, handle {number}: {text}")
            }
            (Backend::Nft, None) => format!("nft: table {family} {table}, chain {chain}: policy drop"),
            (_, Some(ChainRule { number, text, .. })) => format!("{program}: {table} {chain}, rule {number}: {text}"),
            (_, None) => format!("{program}: {table} {chain} policy DROP"),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Chain {
    pub base: Option<BaseChain>,
    pub rules: Vec<ChainRule>,
}

/// The hook, priority and policy of a base chain.
#[derive(Clone, Debug)]
pub struct BaseChain {
    pub hook: Hook,
    pub priority: i64,
    pub is_nat: bool,
    pub drops_by_policy: bool,
    /// Selects the packets that enter the chain. Ingress and egress chains are bound to devices.
    pub applies: Match,
}

impl BaseChain {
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
    pub number: u64,
    pub text: String,
    pub steps: Vec<Step>,
    /// The handle and the text come from nft, not from iptables-save.
    pub is_from_nft: bool,
    /// The rule uses a feature that iptables cannot have written.
    pub is_native: bool,
}

#[derive(Clone, Debug)]
pub enum Step {
    Match(Match),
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
    Dnat(Vec<Target>),
    Masquerade,
    /// The packet may be accepted, be dropped or continue: a queue to user space, or an unsupported statement.
    Unknown,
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
    Unchanged,
    To(T),
    Unknown,
}

#[derive(Clone, Debug)]
pub enum Match {
    In(Expr, Arc<[Pattern]>),
    Not(Box<Match>),
    Any(Vec<Match>),
    Always(Truth),
}

impl Match {
    pub const UNKNOWN: Self = Self::Always(Truth::Maybe);

    pub fn is(expr: impl Into<Expr>, pattern: Pattern) -> Self {
        Self::In(expr.into(), [pattern].into())
    }

    pub fn equals(expr: impl Into<Expr>, number: u128) -> Self {
        Self::is(expr, Pattern::exactly(number))
    }

    pub fn has_any_bit(expr: impl Into<Expr>, bits: u128) -> Self {
        Self::Not(Box::new(Self::equals(expr.into().masked(bits), 0)))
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
    Generated(u128, u128),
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
