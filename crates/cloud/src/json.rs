//! Reads the clouds' JSON. A value that is missing or of another type reads as empty.

use joinctl_model::facts::Fact;
use joinctl_model::facts::cloud::Vm;
use serde_json::Value;

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn parsed<'a, T: std::str::FromStr>(values: impl IntoIterator<Item = &'a Value>) -> Vec<T> {
    values.into_iter().filter_map(|value| text(value).parse().ok()).collect()
}

/// The value; or nothing, and a note on the VM of what is missing.
pub fn or_gap<T>(vm: &mut Vm, what: &str, found: Fact<T>) -> Option<T> {
    found.map_err(|reason| vm.gaps.push((what.to_owned(), reason))).ok()
}

/// A protocol as the clouds write it. `None` for any.
pub fn protocol(name: &str) -> Option<u8> {
    match name.to_lowercase().as_str() {
        "" | "*" | "-1" | "any" | "0" => None,
        "tcp" => Some(6),
        "udp" => Some(17),
        "ipip" => Some(4),
        // ICMP and the rest carry none of a cluster's links, and 255 is no protocol's number.
        other => other.parse().ok().or(Some(255)),
    }
}

/// EC2 writes its numbers as text.
pub fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| text(value).parse().ok())
}
