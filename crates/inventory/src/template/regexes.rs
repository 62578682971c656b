//! Ansible's filters and tests that use regular expressions.

use std::borrow::Cow;

use minijinja::value::Kwargs;
use minijinja::{Environment, Error, State, Value};
use regex::{Captures, Regex, RegexBuilder};

use super::engine::{template_error, with_builtin_prefix};
use crate::limits;

const COMPILING_FUEL: u64 = 200;
const MAX_COMPILED_BYTES: usize = 1 << 20;

pub fn add(environment: &mut Environment) {
    for name in with_builtin_prefix("regex_replace") {
        environment.add_filter(name, replace);
    }
    for name in with_builtin_prefix("regex_search") {
        environment.add_filter(name, search);
    }
    for name in with_builtin_prefix("regex_findall") {
        environment.add_filter(name, find_all);
    }
    for name in with_builtin_prefix("match") {
        environment.add_test(name, |state: &State, text: Cow<str>, pattern: &str, options: Kwargs| {
            Ok(compile(state, pattern, &text, &options)?.find(&text).is_some_and(|found| found.start() == 0))
        });
    }
    for name in ["search", "regex"].into_iter().flat_map(with_builtin_prefix) {
        environment.add_test(name, |state: &State, text: Cow<str>, pattern: &str, options: Kwargs| {
            Ok(compile(state, pattern, &text, &options)?.is_match(&text))
        });
    }
}

fn compile(state: &State, pattern: &str, text: &str, options: &Kwargs) -> Result<Regex, Error> {
    if pattern.len().max(text.len()) > limits::MAX_TEXT_BYTES {
        return Err(template_error("applies a regular expression to a text that is too long"));
    }
    state.consume_fuel(COMPILING_FUEL + (pattern.len() * text.len() / 64) as u64)?;
    let mut builder = RegexBuilder::new(pattern);
    builder.case_insensitive(options.get::<Option<bool>>("ignorecase")? == Some(true));
    builder.multi_line(options.get::<Option<bool>>("multiline")? == Some(true));
    options.assert_all_used()?;
    let compiled = builder.size_limit(MAX_COMPILED_BYTES).build();
    compiled.map_err(|_| {
        template_error("has a regular expression that is not valid, or has look-around or a back-reference")
    })
}

fn replace(
    state: &State,
    text: Cow<str>,
    pattern: &str,
    with: Option<Cow<str>>,
    options: Kwargs,
) -> Result<String, Error> {
    let with = with.unwrap_or_default();
    let regex = compile(state, pattern, &text, &options)?;
    let mut replaced = String::new();
    let mut end = 0;
    for captures in regex.captures_iter(&text) {
        let found = captures.get_match();
        replaced.push_str(&text[end..found.start()]);
        replaced.push_str(&expand(state, &with, &captures)?);
        end = found.end();
    }
    Ok(replaced + &text[end..])
}

/// Python's `\1`, `\g<name>` and `\\`.
fn expand(state: &State, template: &str, captures: &Captures) -> Result<String, Error> {
    let invalid = || template_error("refers to a group that its regular expression does not have");
    state.consume_fuel(1 + template.len() as u64 / 64)?;
    let mut expanded = String::new();
    let mut rest = template;
    while let Some((before, escape)) = rest.split_once('\\') {
        expanded.push_str(before);
        if let Some(after) = escape.strip_prefix('\\') {
            expanded.push('\\');
            rest = after;
            continue;
        }
        let digits = escape.bytes().take(2).take_while(u8::is_ascii_digit).count();
        let named = escape.strip_prefix("g<").and_then(|named| named.split_once('>'));
        let group;
        (group, rest) = named.unwrap_or(escape.split_at(digits));
        let found = match group.parse() {
            Ok(index) if index < captures.len() => captures.get(index),
            _ => Some(captures.name(group).ok_or_else(invalid)?),
        };
        let found = found.map_or("", |found| found.as_str());
        state.consume_fuel(1 + found.len() as u64 / 64)?;
        expanded.push_str(found);
    }
    Ok(expanded + rest)
}

/// The match, or with `group` a list of that group.
fn search(state: &State, text: Cow<str>, pattern: &str, group: Option<&str>, options: Kwargs) -> Result<Value, Error> {
    let Some(captures) = compile(state, pattern, &text, &options)?.captures(&text) else { return Ok(().into()) };
    Ok(match group {
        Some(group) => vec![expand(state, group, &captures)?].into(),
        None => captures.get_match().as_str().into(),
    })
}

fn find_all(state: &State, text: Cow<str>, pattern: &str, options: Kwargs) -> Result<Vec<Value>, Error> {
    let regex = compile(state, pattern, &text, &options)?;
    let found = |captures: Captures| {
        state.consume_fuel((captures.len() * (1 + captures.get_match().len() / 64)) as u64)?;
        let group = |index| Value::from(captures.get(index).map_or("", |found| found.as_str()));
        Ok(if captures.len() <= 2 { group(captures.len() - 1) } else { (1..captures.len()).map(group).collect() })
    };
    regex.captures_iter(&text).map(found).collect()
}
