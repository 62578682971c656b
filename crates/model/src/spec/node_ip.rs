//! The choice of the address that a node advertises.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use super::text::{is_word, serde_as_text, text_newtype};

#[derive(Clone, Debug, PartialEq)]
pub enum NodeIp {
    Address(IpAddr),
    Range(IpNet),
    Interface(InterfaceName),
}

serde_as_text!(NodeIp);

impl FromStr for NodeIp {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(address) = text.parse() {
            return Ok(Self::Address(address));
        }
        if let Ok(range) = text.parse() {
            return Ok(Self::Range(range));
        }
        text.parse().map(Self::Interface)
    }
}

impl fmt::Display for NodeIp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => write!(f, "{address}"),
            Self::Range(range) => write!(f, "{range}"),
            Self::Interface(name) => f.write_str(name),
        }
    }
}

/// It has a letter, so that a mistyped address does not pass for one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InterfaceName(String);

text_newtype!(InterfaceName);

impl FromStr for InterfaceName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !is_word(text, 15, "-_.") || !text.contains(|c: char| c.is_ascii_alphabetic()) {
            return Err("give an address, a range such as 10.0.0.0/16, or an interface's name".into());
        }
        Ok(Self(text.to_owned()))
    }
}
