//! Many steps embed the same shell functions. A plan's golden file only names them, and one other file holds them.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

/// A function that starts at the margin, with the comments above it and the empty lines below.
static FUNCTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^(?:#.*\n)*([a-z_0-9]+)\(\) (?:\{ .*; \}(?: #.*)?\n|[{(].*\n(?:.*\n)*?[})]\n)\n*").unwrap()
});

pub fn abridge(text: &str) -> String {
    FUNCTION.replace_all(text, "$1() ...\n").into_owned()
}

/// Each distinct definition, in the order of their names.
pub fn definitions(text: &str) -> String {
    let definitions: BTreeSet<(String, String)> =
        FUNCTION.captures_iter(text).map(|found| (found[1].to_owned(), found[0].trim_end().to_owned())).collect();
    definitions.into_iter().map(|(_, definition)| definition + "\n\n").collect()
}
