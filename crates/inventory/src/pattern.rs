//! Ansible's host patterns, for `--limit`.

use std::collections::BTreeSet;
use std::net::Ipv6Addr;
use std::path::Path;

use indexmap::{IndexMap, IndexSet};
use regex::Regex;

use crate::error::{Error, Location};
use crate::files::Reader;
use crate::tree::{self, GroupId, HostId, Tree};
use crate::{host_name, key_file, text};

/// Every host and group that a pattern can name, including hosts that are left out, such as the bastion.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Names {
    /// By the tree's key, each with its position in `Inventory::hosts`.
    hosts: IndexMap<String, Option<usize>>,
    /// A plain list may have one name on several ports.
    by_name: IndexMap<String, Vec<HostId>>,
    groups: IndexMap<String, (Vec<HostId>, Vec<GroupId>)>,
}

impl Names {
    pub fn new(tree: &Tree, positions: Vec<Option<usize>>) -> Self {
        let mut by_name: IndexMap<_, Vec<_>> = IndexMap::new();
        for (id, host) in tree.hosts.values().enumerate() {
            by_name.entry(host.name.clone()).or_default().push(id);
        }
        let groups = tree
            .groups
            .iter()
            .map(|(name, group)| (name.clone(), (group.hosts.clone(), group.children.clone())))
            .collect();
        Self { hosts: tree.hosts.keys().cloned().zip(positions).collect(), by_name, groups }
    }

    /// Returns indexes into `Inventory::hosts`. Terms with `&` and `!` apply after the others, in any order.
    pub fn select(&self, pattern: &str) -> Result<Vec<usize>, Error> {
        let flag = Location::named("--limit");
        let terms = self.terms(pattern, &flag)?;
        if terms.is_empty() {
            return Err(flag.error("the pattern is empty"));
        }
        let (filters, plain): (Vec<_>, Vec<_>) = terms.iter().partition(|(term, _)| term.starts_with(['!', '&']));
        let mut chosen: BTreeSet<HostId> = BTreeSet::new();
        if plain.is_empty() {
            chosen.extend(0..self.hosts.len());
        }
        for (term, location) in plain {
            chosen.extend(self.find(term, location)?);
        }
        for (term, location) in filters {
            let hosts = self.find(&term[1..], location)?;
            if term.starts_with('&') {
                chosen.retain(|host| hosts.contains(host));
            } else {
                for host in &hosts {
                    chosen.remove(host);
                }
            }
        }
        let positions: Vec<_> = chosen.into_iter().filter_map(|host| self.hosts[host]).collect();
        if positions.is_empty() {
            return Err(flag.error(format!("`{pattern}` leaves no host to connect to")));
        }
        Ok(positions)
    }

    fn terms(&self, pattern: &str, flag: &Location) -> Result<Vec<(String, Location)>, Error> {
        let mut terms = Vec::new();
        for term in pattern.split(',').flat_map(|part| self.split_at_colons(part.trim())) {
            let Some(path) = term.strip_prefix('@').map(Path::new) else {
                terms.push((term.to_owned(), flag.clone()));
                continue;
            };
            let text = Reader::default().read(path)?;
            let file = Location::of_path(path);
            key_file::refuse_content(&text, &file)?;
            let count_before = terms.len();
            terms.extend(text::significant_lines(&text).map(|(number, line)| (line.to_owned(), file.at_line(number))));
            // Otherwise `@empty,!x` would select nearly everything.
            if terms.len() == count_before {
                return Err(file.error("this file names no host"));
            }
        }
        Ok(terms)
    }

    fn split_at_colons<'a>(&self, part: &'a str) -> Vec<&'a str> {
        let bare = part.trim_start_matches(['!', '&']);
        if bare.starts_with('@') || self.hosts.contains_key(bare) || bare.parse::<Ipv6Addr>().is_ok() {
            return vec![part];
        }
        let mut terms = Vec::new();
        let mut start = 0;
        for (at, character) in host_name::outside_brackets(part) {
            let opens_regex_group = character == ':' && part[..at].ends_with("(?");
            if (character == ':' && !opens_regex_group) || character.is_whitespace() {
                terms.push(&part[start..at]);
                start = at + character.len_utf8();
            }
        }
        terms.push(&part[start..]);
        terms.retain(|term| !term.is_empty());
        terms
    }

    fn find(&self, term: &str, location: &Location) -> Result<IndexSet<HostId>, Error> {
        if let Some(hosts) = self.by_name.get(term) {
            return Ok(hosts.iter().copied().collect());
        }
        if let Some(host) = self.hosts.get_index_of(term) {
            return Ok([host].into());
        }
        let (name, subscript) = split_subscript(term);
        let hosts = self.find_by_name(name).map_err(|problem| location.error(format!("`{term}` {problem}")))?;
        let Some((first, last)) = subscript else { return Ok(hosts) };
        let position = |index: isize| usize::try_from(index).ok().or_else(|| hosts.len().checked_add_signed(index));
        let range = position(first).zip(position(last)).map(|(first, last)| first..=last);
        let is_picked = |at: &usize| range.as_ref().is_some_and(|range| range.contains(at));
        let picked: IndexSet<_> = (0..hosts.len()).filter(is_picked).map(|at| hosts[at]).collect();
        if picked.is_empty() {
            return Err(location.error(format!(
                "`{term}` matches nothing: the number of hosts in {name} is {}, and the first index is 0",
                hosts.len()
            )));
        }
        Ok(picked)
    }

    fn find_by_name(&self, name: &str) -> Result<IndexSet<HostId>, &'static str> {
        let (groups, hosts): (Vec<GroupId>, Vec<&Vec<HostId>>) = match expression(name) {
            Some(expression) => {
                let regex = Regex::new(&expression).map_err(|_| "is not a valid pattern")?;
                let groups = self.groups.keys().enumerate().filter(|(_, name)| regex.is_match(name));
                let hosts = self.by_name.iter().filter(|(name, _)| regex.is_match(name));
                (groups.map(|(group, _)| group).collect(), hosts.map(|(_, hosts)| hosts).collect())
            }
            None => (Vec::from_iter(self.groups.get_index_of(name)), Vec::from_iter(self.by_name.get(name))),
        };
        if groups.is_empty() && hosts.is_empty() {
            return Err("matches no host or group");
        }
        let members = |group: GroupId| (&self.groups[group].0[..], &self.groups[group].1[..]);
        let in_groups = groups.into_iter().flat_map(|group| tree::collect_hosts(group, members));
        Ok(in_groups.chain(hosts.into_iter().flatten().copied()).collect())
    }
}

/// `[2]`, `[-1]`, `[0:2]` or `[1:]`, with both ends included.
fn split_subscript(term: &str) -> (&str, Option<(isize, isize)>) {
    let split = || {
        let (name, inside) = term.strip_suffix(']')?.rsplit_once('[')?;
        let bounds = match (inside.parse(), inside.split_once([':', '-'])) {
            (Ok(index), _) => (index, index),
            (_, Some((first, ""))) => (first.parse().ok()?, -1),
            (_, Some((first, last))) => (first.parse().ok()?, last.parse().ok()?),
            (_, None) => return None,
        };
        (!name.is_empty() && !name.starts_with('~')).then_some((name, Some(bounds)))
    };
    split().unwrap_or((term, None))
}

/// The regular expression for a glob or a `~` term. Ansible anchors the latter only at its start.
fn expression(term: &str) -> Option<String> {
    if let Some(regex) = term.strip_prefix('~') {
        return (!regex.is_empty()).then(|| format!("^(?:{regex})"));
    }
    if !term.contains(['*', '?', '[']) {
        return None;
    }
    let mut expression = String::from("^");
    let mut is_in_class = false;
    for character in term.chars() {
        match (is_in_class, character) {
            (false, '*') => expression.push_str(".*"),
            (false, '?') => expression.push('.'),
            (false, '[') | (true, ']') => {
                is_in_class = !is_in_class;
                expression.push(character);
            }
            (true, '!') if expression.ends_with('[') => expression.push('^'),
            (true, '-') => expression.push('-'),
            _ => expression.push_str(&regex::escape(&character.to_string())),
        }
    }
    Some(expression + "$")
}
