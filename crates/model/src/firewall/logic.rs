//! Three-valued logic, and values that are known only in part.

use std::net::IpAddr;
use std::ops::{BitAnd, BitOr, BitXor, Not};

/// Ordered so that "and" is the minimum and "or" the maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Truth {
    No,
    Maybe,
    Yes,
}

impl Truth {
    pub fn any(truths: impl IntoIterator<Item = Self>) -> Self {
        let mut best = Self::No;
        for truth in truths {
            best = best.max(truth);
            if best == Self::Yes {
                break;
            }
        }
        best
    }

    pub fn all(truths: impl IntoIterator<Item = Self>) -> Self {
        !Self::any(truths.into_iter().map(Not::not))
    }
}

impl From<bool> for Truth {
    fn from(is_true: bool) -> Self {
        if is_true { Self::Yes } else { Self::No }
    }
}

impl Not for Truth {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::No => Self::Yes,
            Self::Maybe => Self::Maybe,
            Self::Yes => Self::No,
        }
    }
}

/// A number with some bits unknown. No bit is in both fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bits {
    pub ones: u128,
    pub unknown: u128,
}

impl Bits {
    pub const UNKNOWN: Self = Self { ones: 0, unknown: u128::MAX };

    pub fn exactly(number: u128) -> Self {
        Self { ones: number, unknown: 0 }
    }

    fn highest(self) -> u128 {
        self.ones | self.unknown
    }
}

impl BitAnd for Bits {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        let ones = self.ones & other.ones;
        Self { ones, unknown: self.highest() & other.highest() & !ones }
    }
}

impl BitOr for Bits {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        let ones = self.ones | other.ones;
        Self { ones, unknown: (self.unknown | other.unknown) & !ones }
    }
}

impl BitXor for Bits {
    type Output = Self;

    fn bitxor(self, other: Self) -> Self {
        let unknown = self.unknown | other.unknown;
        Self { ones: (self.ones ^ other.ones) & !unknown, unknown }
    }
}

/// The value of a packet field, as a match sees it.
#[derive(Clone, Debug)]
pub enum Value<'a> {
    Bits(Bits),
    /// Some number from the first to the second.
    Between(u128, u128),
    Interface(&'a str),
    /// Some interface other than `lo`.
    NotLoopback,
    Tuple(Vec<Value<'a>>),
}

impl Value<'_> {
    pub const UNKNOWN: Self = Self::Bits(Bits::UNKNOWN);

    pub fn exactly(number: impl Into<u128>) -> Self {
        Self::Bits(Bits::exactly(number.into()))
    }

    pub fn bits(&self) -> Bits {
        match self {
            Self::Bits(bits) => *bits,
            _ => Bits::UNKNOWN,
        }
    }

    fn bounds(&self) -> (u128, u128) {
        match self {
            Self::Between(low, high) => (*low, *high),
            _ => (self.bits().ones, self.bits().highest()),
        }
    }
}

/// What a rule compares a value with.
#[derive(Clone, Debug)]
pub enum Pattern {
    Range(u128, u128),
    Name(String),
    NamePrefix(String),
    Tuple(Vec<Pattern>),
    Unknown,
}

impl Pattern {
    pub fn exactly(number: u128) -> Self {
        Self::Range(number, number)
    }

    pub fn network(network: ipnet::IpNet) -> Self {
        Self::Range(address_number(network.network()), address_number(network.broadcast()))
    }

    pub fn interface(name: &str, wildcard: char) -> Self {
        match name.strip_suffix(wildcard) {
            Some(prefix) => Self::NamePrefix(prefix.to_owned()),
            None => Self::Name(name.to_owned()),
        }
    }

    pub fn matches(&self, value: &Value) -> Truth {
        match (self, value) {
            (Self::Range(first, last), _) => match value.bounds() {
                (low, high) if high < *first || *last < low => Truth::No,
                (low, high) if *first <= low && high <= *last => Truth::Yes,
                _ => Truth::Maybe,
            },
            (Self::Name(name), Value::Interface(seen)) => (name == seen).into(),
            (Self::Name(name), Value::NotLoopback) if name == "lo" => Truth::No,
            (Self::NamePrefix(prefix), Value::Interface(seen)) => seen.starts_with(prefix).into(),
            (Self::NamePrefix(prefix), _) if prefix.is_empty() => Truth::Yes,
            (Self::Tuple(patterns), Value::Tuple(values)) if patterns.len() == values.len() => {
                Truth::all(patterns.iter().zip(values).map(|(pattern, value)| pattern.matches(value)))
            }
            _ => Truth::Maybe,
        }
    }
}

/// Whether a map's keys, which never overlap, hold every number that the value can be.
pub fn covers<'a>(keys: impl Iterator<Item = &'a Pattern>, value: &Value) -> bool {
    let Value::Between(low, high) = *value else { return false };
    let held = keys.map(|key| match *key {
        Pattern::Range(first, last) => last.min(high).checked_sub(first.max(low)).map_or(0, |n| n.saturating_add(1)),
        _ => 0,
    });
    held.fold(0, u128::saturating_add) > high.saturating_sub(low)
}

pub fn address_number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}
