//! Ansible's `version` test.

use std::borrow::Cow;
use std::cmp::Ordering;

use minijinja::{Environment, Error};

use super::engine::{template_error, with_builtin_prefix};

pub fn add(environment: &mut Environment) {
    for name in with_builtin_prefix("version") {
        environment.add_test(name, is_version);
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum VersionPart<'a> {
    Number(u64),
    Word(&'a [u8]),
}

fn version_parts(version: &str) -> Vec<VersionPart<'_>> {
    let runs =
        version.split('.').flat_map(|part| part.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()));
    runs.map(|run| String::from_utf8_lossy(run).parse().map_or(VersionPart::Word(run), VersionPart::Number)).collect()
}

fn is_version(left: Cow<str>, right: Cow<str>, operator: Option<&str>) -> Result<bool, Error> {
    let test = match operator.unwrap_or("eq") {
        "<" | "lt" => Ordering::is_lt,
        "<=" | "le" => Ordering::is_le,
        ">" | "gt" => Ordering::is_gt,
        ">=" | "ge" => Ordering::is_ge,
        "==" | "=" | "eq" => Ordering::is_eq,
        "!=" | "<>" | "ne" => Ordering::is_ne,
        _ => return Err(template_error("compares versions with an unknown operator")),
    };
    Ok(test(version_parts(&left).cmp(&version_parts(&right))))
}
