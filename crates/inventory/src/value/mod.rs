//! A variable's value, and where it was written.

pub mod python;
pub mod yaml;

use std::sync::Arc;

use indexmap::IndexMap;

use crate::error::{Error, Location};

pub type Map = IndexMap<String, Value>;

#[derive(Debug, Clone)]
pub struct Value {
    pub kind: Kind,
    pub location: Location,
}

#[derive(Debug, Clone)]
pub enum Kind {
    Null,
    Bool(bool),
    /// The number as it was written.
    Number(Arc<str>),
    /// May hold a template.
    Text(Arc<str>),
    /// Text that is marked `!unsafe` or is already rendered. It is never treated as a template.
    Unsafe(Arc<str>),
    List(Arc<[Value]>),
    Map(Arc<Map>),
    /// A `!vault` value, which is decrypted only when it is used.
    Encrypted(Arc<str>),
    /// An error only when it is used. The text says why, after the variable's name.
    Unusable(&'static str),
}

impl Value {
    pub fn new(kind: Kind, location: &Location) -> Self {
        Self { kind, location: location.clone() }
    }

    pub fn as_map(&self, what: &str) -> Result<Arc<Map>, Error> {
        match &self.kind {
            Kind::Map(map) => Ok(map.clone()),
            Kind::Null => Ok(Arc::default()),
            _ => Err(self.location.error(format!("{what} must be a mapping of `name: value`"))),
        }
    }
}

impl Kind {
    /// A scalar as Ansible would print it, but empty for null.
    pub fn as_text(&self) -> Result<&str, &'static str> {
        match self {
            Self::Null => Ok(""),
            Self::Bool(true) => Ok("True"),
            Self::Bool(false) => Ok("False"),
            Self::Number(number) if is_printed_as_written(number) => Ok(number),
            Self::Number(_) => Err("is a number that Ansible would rewrite, for example 1.10 as 1.1. Quote it"),
            Self::Text(text) | Self::Unsafe(text) if text.contains('\u{fffd}') => Err("is not valid UTF-8"),
            Self::Text(text) | Self::Unsafe(text) => Ok(text),
            Self::List(_) | Self::Map(_) => Err("has a list or a mapping where a single value is expected"),
            Self::Encrypted(_) => Err("is encrypted with Ansible Vault"),
            Self::Unusable(why) => Err(why),
        }
    }
}

/// The same value, with all its text marked as not a template.
pub fn mark_unsafe(kind: &Kind) -> Kind {
    let inner = |value: &Value| Value::new(mark_unsafe(&value.kind), &value.location);
    match kind {
        Kind::Text(text) => Kind::Unsafe(text.clone()),
        Kind::List(items) => Kind::List(items.iter().map(inner).collect()),
        Kind::Map(map) => Kind::Map(Arc::new(map.iter().map(|(key, value)| (key.clone(), inner(value))).collect())),
        other => other.clone(),
    }
}

fn is_printed_as_written(number: &str) -> bool {
    number.parse::<i128>().is_ok_and(|integer| integer.to_string() == number)
        || number.parse::<f64>().is_ok_and(|float| format!("{float:?}") == number)
}

/// What Python and YAML 1.1 agree is a number. They differ over `007` and `1e3`.
fn is_number(word: &str) -> bool {
    let word = word.strip_prefix(['-', '+']).unwrap_or(word);
    let is_in_base = |digits: &str, base| !digits.is_empty() && digits.chars().all(|c| c.is_digit(base) || c == '_');
    let is_decimal = |digits: &str| is_in_base(digits, 10) && !digits.starts_with('_');
    match word.split_once('.') {
        Some((whole, fraction)) => is_decimal(whole) && (is_decimal(fraction) || word.parse::<f64>().is_ok()),
        None => {
            (is_decimal(word) && (word == "0" || !word.starts_with('0')))
                || word.strip_prefix("0x").is_some_and(|digits| is_in_base(digits, 16))
        }
    }
}
