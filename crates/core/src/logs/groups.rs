//! Groups the lines that match the same regexes and concern the same link.

use std::collections::HashMap;

use joinctl_model::link::Link;

use super::cache::MatchCache;
use super::index::INDEX;
use super::{Position, link, quote};

const MAX_GROUPS: usize = 10_000;

pub struct MatchGroup {
    pub matchers: Vec<usize>,
    pub link: Option<Link>,
    pub first: Position,
    pub last: Position,
    pub count: u64,
    pub quote: String,
    /// The line on which the quote ends, if it was put together from several.
    pub joined_to: Option<u64>,
    /// How many of the lines were part of a wrapped line that matched more regexes.
    superseded: u64,
}

impl MatchGroup {
    /// Whether the group's lines match this context or recovery regex.
    pub fn has(&self, regex: &'static str) -> bool {
        INDEX.id(regex).is_some_and(|id| self.matchers.contains(&id))
    }
}

#[derive(Default)]
pub struct MatchGroups {
    table: Table,
    cache: MatchCache,
    candidates: Vec<usize>,
    scratch: Vec<u8>,
}

#[derive(Default)]
struct Table {
    all: Vec<MatchGroup>,
    ids: HashMap<(Vec<usize>, Option<Link>), usize>,
}

impl MatchGroups {
    pub fn all(&self) -> impl Iterator<Item = &MatchGroup> {
        self.table.all.iter().filter(|group| group.superseded < group.count)
    }

    /// The last line that matched this context or recovery regex.
    pub fn last(&self, regex: &'static str) -> Option<Position> {
        let id = INDEX.id(regex)?;
        self.table.all.iter().filter(|group| group.matchers.contains(&id)).map(|group| group.last).max()
    }

    pub fn read(&mut self, position: Position, text: &[u8]) {
        let id = self.cache.group(text, || {
            INDEX.candidates(text, &mut self.scratch, &mut self.candidates);
            INDEX.keep_matching(text, &mut self.candidates);
            self.table.id(&self.candidates, position, text, None)
        });
        self.table.count(id, position);
    }

    /// Records the best way to rejoin a wrapped line, if that matches a regex which none of its `parts` matches.
    pub fn read_joined(&mut self, first: Position, last: Position, parts: &[Vec<u8>], rejoined: &[Vec<u8>]) {
        let matches = |text: &Vec<u8>| INDEX.matching(text);
        let matched_by_parts: Vec<usize> = parts.iter().flat_map(matches).collect();
        let count_new = |ids: &[usize]| ids.iter().filter(|id| !matched_by_parts.contains(id)).count();
        let best = rejoined.iter().rev().map(|text| (matches(text), text)).max_by_key(|(ids, _)| count_new(ids));
        let Some((mut ids, text)) = best.filter(|(ids, _)| count_new(ids) > 0) else { return };

        // Parts that match different faults are separate lines, and each stays in its own group.
        let mut within: Vec<_> = self.table.all.iter_mut().filter(|group| group.last >= first).collect();
        match within.as_mut_slice() {
            [only] if only.matchers.iter().all(|id| ids.contains(id)) => only.superseded += 1,
            _ => ids.retain(|id| !matched_by_parts.contains(id)),
        }
        let id = self.table.id(&ids, first, text, Some(last.line));
        self.table.count(id, last);
    }
}

impl Table {
    fn id(&mut self, matchers: &[usize], position: Position, text: &[u8], joined_to: Option<u64>) -> Option<usize> {
        let matched = || matchers.iter().filter_map(|&id| INDEX.matchers.get(id));
        let best = matched().max_by_key(|matcher| matcher.causes.iter().map(|(_, pattern)| pattern.odds).max())?;
        let about_a_link = matched().flat_map(|matcher| &matcher.causes).any(|(cause, _)| link::applies_to(cause));
        let link = if about_a_link { link::infer(text) } else { None };
        let key = (matchers.to_vec(), link);
        if let Some(&id) = self.ids.get(&key) {
            return Some(id);
        }
        if self.all.len() >= MAX_GROUPS {
            return None;
        }
        self.all.push(MatchGroup {
            matchers: key.0.clone(),
            link,
            first: position,
            last: position,
            count: 0,
            quote: quote::around(text, best.find(text).unwrap_or_default()),
            joined_to,
            superseded: 0,
        });
        self.ids.insert(key, self.all.len() - 1);
        Some(self.all.len() - 1)
    }

    fn count(&mut self, id: Option<usize>, position: Position) {
        if let Some(group) = id.and_then(|id| self.all.get_mut(id)) {
            group.count += 1;
            group.last = position;
        }
    }
}
