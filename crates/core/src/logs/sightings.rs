//! What has been seen so far: one record for all the lines that match the same wordings on the same link.

use std::collections::HashMap;

use joinctl_model::link::Link;

use super::index::INDEX;
use super::repeats::Repeats;
use super::{Position, link, quote};

const MAX_SIGHTINGS: usize = 10_000;

pub struct Sighting {
    pub wordings: Vec<usize>,
    pub link: Option<Link>,
    pub first: Position,
    pub last: Position,
    pub count: u64,
    pub quote: String,
    /// The line on which the quote ends, if it was put together from several.
    pub joined_to: Option<u64>,
    /// How many of the times it was part of a wrapped line that says more than it does.
    superseded: u64,
}

impl Sighting {
    /// Whether its lines match a context or recovery wording.
    pub fn has(&self, regex: &'static str) -> bool {
        INDEX.id(regex).is_some_and(|id| self.wordings.contains(&id))
    }
}

#[derive(Default)]
pub struct Sightings {
    table: Table,
    repeats: Repeats,
    candidates: Vec<usize>,
    scratch: Vec<u8>,
}

#[derive(Default)]
struct Table {
    all: Vec<Sighting>,
    ids: HashMap<(Vec<usize>, Option<Link>), usize>,
}

impl Sightings {
    pub fn all(&self) -> impl Iterator<Item = &Sighting> {
        self.table.all.iter().filter(|sighting| sighting.superseded < sighting.count)
    }

    /// The last line that matched a context or recovery wording.
    pub fn last(&self, regex: &'static str) -> Option<Position> {
        let id = INDEX.id(regex)?;
        self.table.all.iter().filter(|sighting| sighting.wordings.contains(&id)).map(|sighting| sighting.last).max()
    }

    pub fn read(&mut self, place: Position, text: &[u8]) {
        INDEX.candidates(text, &mut self.scratch, &mut self.candidates);
        if self.candidates.is_empty() {
            return;
        }
        let id = self.repeats.shape(text, &self.candidates, &mut self.scratch).sighting(|| {
            INDEX.keep_matching(text, &mut self.candidates);
            self.table.id(&self.candidates, place, text, None)
        });
        self.table.count(id, place);
    }

    /// Records the best reading of a wrapped line, if it shows something that its `parts` alone did not.
    pub fn read_joined(&mut self, first: Position, last: Position, parts: &[Vec<u8>], readings: &[Vec<u8>]) {
        let matches = |text: &Vec<u8>| {
            let mut ids = Vec::new();
            INDEX.candidates(text, &mut Vec::new(), &mut ids);
            INDEX.keep_matching(text, &mut ids);
            ids
        };
        let alone: Vec<usize> = parts.iter().flat_map(matches).collect();
        let news = |ids: &[usize]| ids.iter().filter(|id| !alone.contains(id)).count();
        let best = readings.iter().rev().map(|text| (matches(text), text)).max_by_key(|(ids, _)| news(ids));
        let Some((mut ids, text)) = best.filter(|(ids, _)| news(ids) > 0) else { return };

        // Parts that point to different faults are different lines, and each keeps its own sighting.
        let mut within: Vec<_> = self.table.all.iter_mut().filter(|sighting| sighting.last >= first).collect();
        match within.as_mut_slice() {
            [only] if only.wordings.iter().all(|id| ids.contains(id)) => only.superseded += 1,
            _ => ids.retain(|id| !alone.contains(id)),
        }
        let id = self.table.id(&ids, first, text, Some(last.line));
        self.table.count(id, last);
    }
}

impl Table {
    fn id(&mut self, wordings: &[usize], place: Position, text: &[u8], joined_to: Option<u64>) -> Option<usize> {
        let matched = || wordings.iter().filter_map(|&id| INDEX.wordings.get(id));
        let best = matched().max_by_key(|wording| wording.suspects.iter().map(|(_, pattern)| pattern.odds).max())?;
        let about_a_link = matched().flat_map(|wording| &wording.suspects).any(|(cause, _)| link::applies_to(cause));
        let key = (wordings.to_vec(), about_a_link.then(|| link::infer(text)).flatten());
        if let Some(&id) = self.ids.get(&key) {
            return Some(id);
        }
        if self.all.len() >= MAX_SIGHTINGS {
            return None;
        }
        self.all.push(Sighting {
            wordings: key.0.clone(),
            link: key.1,
            first: place,
            last: place,
            count: 0,
            quote: quote::around(text, best.find(text).unwrap_or_default()),
            joined_to,
            superseded: 0,
        });
        self.ids.insert(key, self.all.len() - 1);
        Some(self.all.len() - 1)
    }

    fn count(&mut self, id: Option<usize>, place: Position) {
        if let Some(sighting) = id.and_then(|id| self.all.get_mut(id)) {
            sighting.count += 1;
            sighting.last = place;
        }
    }
}
