//! Ansible's INI format.

use std::collections::HashSet;
use std::net::Ipv6Addr;
use std::sync::Arc;

use crate::error::{Error, Location};
use crate::tree::{GroupId, Tree, UNGROUPED};
use crate::value::{Map, python};
use crate::{host_name, text};

const OPEN_QUOTE: &str = "a quote is not closed, or the line ends in \\";

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Hosts,
    Children,
    Vars,
}

pub fn is_only_valid_in_ini(line: &str) -> bool {
    let line = without_comment(line);
    line.contains('=') || header(line).is_some()
}

pub fn read(text: &str, file: &Location, tree: &mut Tree) -> Result<(), Error> {
    let known_before = tree.groups.len();
    let mut declared = HashSet::new();
    let mut mentioned = Vec::new();
    let mut group = UNGROUPED;
    let mut section = Section::Hosts;
    for (number, line) in text::significant_lines(text) {
        let location = file.at_line(number);
        if let Some(header) = header(without_comment(line)) {
            (group, section) = open_section(header, &location, tree)?;
            if section == Section::Vars {
                mentioned.push((group, location));
            } else {
                declared.insert(group);
            }
            continue;
        }
        match section {
            Section::Hosts => read_host(without_comment(line), group, &location, tree)?,
            Section::Children => {
                let child = tree.add_group(without_comment(line), &location)?;
                tree.add_child(group, child, &location)?;
                mentioned.push((child, location));
            }
            Section::Vars => {
                let (name, value) =
                    line.split_once('=').ok_or_else(|| location.error("a line under :vars must be name=value"))?;
                let name = variable_name(name.trim(), &location)?;
                tree.set_group_variable(group, name, python::parse(value.trim(), &location))?;
            }
        }
    }
    match mentioned.iter().find(|(group, _)| *group >= known_before && !declared.contains(group)) {
        Some((group, location)) => {
            let name = &tree.groups[*group].name;
            Err(location.error(format!("there is no section [{name}] or [{name}:children]")))
        }
        None => Ok(()),
    }
}

/// What is between the brackets, unless they belong to an IPv6 address or to ranges.
fn header(line: &str) -> Option<&str> {
    let inside = line.strip_prefix('[')?.strip_suffix(']')?;
    (!inside.contains(']') && inside.parse::<Ipv6Addr>().is_err()).then_some(inside)
}

fn open_section(header: &str, location: &Location, tree: &mut Tree) -> Result<(GroupId, Section), Error> {
    let (name, section) = match header.split_once(':') {
        None => (header, Section::Hosts),
        Some((name, "hosts")) => (name, Section::Hosts),
        Some((name, "children")) => (name, Section::Children),
        Some((name, "vars")) => (name, Section::Vars),
        Some(_) => return Err(location.error("a section header must be [group], [group:children] or [group:vars]")),
    };
    Ok((tree.add_group(name, location)?, section))
}

fn read_host(line: &str, group: GroupId, location: &Location, tree: &mut Tree) -> Result<(), Error> {
    let mut words = shlex::Shlex::new(line);
    let Some(hosts) = words.next() else {
        if words.had_error {
            return Err(location.error(OPEN_QUOTE));
        }
        return Ok(());
    };
    if hosts.contains('=') {
        return Err(location.error("a variable must follow a host, or be under [group:vars]"));
    }
    let (names, port) = host_name::expand(&hosts).map_err(|problem| location.error(problem))?;
    let variables = host_variables(words, location);
    names.iter().try_for_each(|name| tree.add_host(name, port, group, &variables, location))
}

fn host_variables(mut words: shlex::Shlex, location: &Location) -> Result<Arc<Map>, Error> {
    let mut variables = Map::new();
    for (position, assignment) in (2..).zip(&mut words) {
        let (name, value) = assignment
            .split_once('=')
            .ok_or_else(|| location.error(format!("word {position} is not name=value. Quote a value with spaces")))?;
        variables.insert(variable_name(name, location)?.to_owned(), python::parse(value, location));
    }
    if words.had_error { Err(location.error(OPEN_QUOTE)) } else { Ok(Arc::new(variables)) }
}

/// A pasted no-break space would otherwise turn `ansible_user` into a variable that nobody reads.
fn variable_name<'a>(name: &'a str, location: &Location) -> Result<&'a str, Error> {
    if name.contains(|character: char| character.is_whitespace() || character == '\u{200b}') {
        return Err(location.error("a variable's name has a space in it"));
    }
    Ok(name)
}

/// Unlike a shell, Ansible also starts a comment in the middle of a word.
fn without_comment(line: &str) -> &str {
    let mut quote = None;
    let mut characters = line.char_indices();
    while let Some((at, character)) = characters.next() {
        match (quote, character) {
            (None, '#') => return line[..at].trim_end(),
            (None, '"' | '\'') => quote = Some(character),
            (None | Some('"'), '\\') => _ = characters.next(),
            (Some(open), _) if open == character => quote = None,
            _ => {}
        }
    }
    line
}
