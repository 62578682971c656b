//! A script for another control plane holds its shell functions. A plan's golden file only names them.

use std::sync::LazyLock;

use regex::Regex;

/// A function that starts at the margin.
static FUNCTION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^([a-z_0-9]+)\(\) (?:\{ .*; \}\n|[{(]\n(?:.*\n)*?[})]\n)").unwrap());

pub fn abridge(text: &str) -> String {
    FUNCTION.replace_all(text, "$1() ...\n").into_owned()
}
