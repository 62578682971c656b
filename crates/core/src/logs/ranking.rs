//! Weighs the sightings: drops what the log recovers from, folds symptoms under their root and ranks the rest.

use std::cmp::Reverse;
use std::collections::HashMap;

use joinctl_model::link::Link;
use joinctl_model::report::{CauseFamily, Confidence, Evidence, Finding, Fix, Severity};

use super::index::INDEX;
use super::sightings::{Sighting, Sightings};
use super::{Position, link};
use crate::causes::{Cause, Pattern, PatternRole, harmless, recovery};
use crate::platforms;

/// From these odds a cause accounts for the causes that name it in `explained_by`.
const STRONG: u8 = 70;
/// The odds of a merely possible cause of a failure, once the log has also warned of it.
const FOREWARNED: u8 = 65;
const MAX_QUOTES: usize = 4;
const MAX_NOTES: usize = 3;

/// One cause that a sighting may mean.
#[derive(Clone, Copy)]
struct Suspect<'a> {
    cause: &'static Cause,
    pattern: &'static Pattern,
    odds: u8,
    role: PatternRole,
    seen: &'a Sighting,
}

impl Suspect<'_> {
    fn link(&self) -> Option<Link> {
        match CauseFamily::of(self.cause.name) {
            Some(CauseFamily::Ssh) => Some(Link::Ssh),
            _ if link::applies_to(self.cause) => self.pattern.link.or(self.seen.link),
            Some(CauseFamily::Packages | CauseFamily::Tunnel | CauseFamily::Runtime | CauseFamily::Etcd) => {
                self.pattern.link
            }
            _ => None,
        }
    }

    fn rank(&self) -> (bool, Reverse<u8>, Position) {
        (self.role == PatternRole::Warning, Reverse(self.odds), self.seen.first)
    }

    fn is_vague(&self) -> bool {
        self.role == PatternRole::Symptom || self.odds < Pattern::LIKELY
    }

    fn accounts_for(&self, other: &Suspect) -> bool {
        if self.role != PatternRole::Fault {
            return false;
        }
        let is_root = self.odds >= STRONG && other.cause.explained_by.contains(&self.cause.name);
        is_root || (other.role != PatternRole::Fault && other.is_vague() && self.odds >= Pattern::LIKELY)
    }
}

/// Remembers where each context and recovery wording was last seen.
struct Context<'a> {
    sightings: &'a Sightings,
    last: HashMap<&'static str, Option<Position>>,
}

impl<'a> Context<'a> {
    fn last(&mut self, regex: &'static str) -> Option<Position> {
        *self.last.entry(regex).or_insert_with(|| self.sightings.last(regex))
    }

    /// What the sighting may mean, the most likely first.
    fn suspects(&mut self, seen: &'a Sighting) -> Vec<Suspect<'a>> {
        let mut suspects = Vec::new();
        if seen.has(harmless::NOISE) {
            return suspects;
        }
        let caution = seen.has(harmless::CAUTION);
        for wording in seen.wordings.iter().filter_map(|&id| INDEX.wordings.get(id)) {
            let ceiling = if seen.joined_to.is_some() && wording.has_gap() { Pattern::SURE - 1 } else { Pattern::SURE };
            for &(cause, pattern) in &wording.suspects {
                if pattern.given.is_none_or(|given| self.last(given).is_some()) {
                    let role = if caution { PatternRole::Warning } else { pattern.role };
                    suspects.push(Suspect { cause, pattern, odds: pattern.odds.min(ceiling), role, seen });
                }
            }
        }
        suspects.sort_by_key(Suspect::rank);
        if let Some(&lead) = suspects.first() {
            let is_rival = |other: &Suspect| match lead.odds {
                Pattern::SURE => other.odds == Pattern::SURE,
                _ => other.pattern.regex == lead.pattern.regex || !lead.accounts_for(other),
            };
            suspects.retain(is_rival);
        }
        suspects
    }

    /// The later line that shows the fault to be over.
    fn recovery(&mut self, lead: &Suspect) -> Option<Position> {
        let link = lead.pattern.link.or(lead.link());
        let by_link = recovery::BY_LINK.iter().filter(|(of, _)| Some(*of) == link).map(|(_, regex)| *regex);
        let signs = lead.cause.recovered_by.iter().copied().chain(by_link).chain([recovery::JOINED]);
        let in_other_words = |sign: &'static str| {
            let platforms = platforms::ALL.iter().filter(move |_| sign == recovery::REGISTERED);
            platforms.flat_map(|platform| platform.logs.registered).copied().chain([sign])
        };
        let signs = signs.flat_map(in_other_words);
        let last = lead.seen.last;
        signs.filter_map(|regex| self.last(regex)).filter(|place| place.order > last.order && !last.outcome).min()
    }
}

pub fn joined_at(sightings: &Sightings) -> Option<Position> {
    sightings.last(recovery::JOINED)
}

/// The findings, and notes on the faults that were over by the end of the log.
pub fn decide(sightings: &Sightings) -> (Vec<Finding>, Vec<String>) {
    let mut context = Context { sightings, last: HashMap::new() };
    let (mut open, mut notes) = (Vec::new(), Vec::new());
    for seen in sightings.all() {
        let suspects = context.suspects(seen);
        let Some(&lead) = suspects.first() else { continue };
        match context.recovery(&lead) {
            None => open.push((lead, suspects)),
            Some(over) if lead.role == PatternRole::Fault && notes.len() < MAX_NOTES => {
                notes.push(format!("Line {} was over by line {}: {}", seen.first.line, over.line, seen.quote));
            }
            Some(_) => {}
        }
    }
    open.sort_by_key(|(lead, _)| lead.rank());

    let mut leads: Vec<Suspect> = Vec::new();
    for (lead, _) in &open {
        if !leads.iter().any(|known| std::ptr::eq(known.pattern, lead.pattern) && known.role == lead.role) {
            leads.push(*lead);
        }
    }
    let (mut standing, mut folded) = (Vec::new(), Vec::new());
    for (lead, suspects) in open {
        match root_of(lead, &leads) {
            Some(root) => folded.push((root, lead.seen)),
            None => standing.extend(suspects),
        }
    }
    let warnings =
        standing.iter().filter(|suspect| suspect.role == PatternRole::Warning && suspect.odds >= Pattern::LIKELY);
    let warned: Vec<_> = warnings.map(|warning| warning.cause.name).collect();
    for suspect in standing.iter_mut().filter(|suspect| suspect.role != PatternRole::Warning) {
        if warned.contains(&suspect.cause.name) {
            suspect.odds = suspect.odds.max(FOREWARNED);
        }
    }
    standing.sort_by_key(Suspect::rank);
    (findings(&standing, &folded), notes)
}

/// The cause at the far end of the chain that accounts for `suspect`.
fn root_of(suspect: Suspect, leads: &[Suspect]) -> Option<&'static str> {
    let chain = std::iter::successors(Some(suspect), |last| leads.iter().find(|lead| lead.accounts_for(last)).copied());
    chain.skip(1).take(leads.len()).last().map(|root| root.cause.name)
}

fn findings(ranked: &[Suspect], folded: &[(&str, &Sighting)]) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for best in ranked {
        let cause = best.cause;
        if findings.iter().any(|finding| finding.cause == cause.name) {
            continue;
        }
        let is_warning = best.role == PatternRole::Warning;
        let own = || ranked.iter().filter(|suspect| suspect.cause.name == cause.name);
        let has_rival =
            ranked.iter().any(|other| std::ptr::eq(other.seen, best.seen) && other.cause.name != cause.name);
        // Text cannot show that a second fault is independent of the first, so only the first is ever confirmed.
        let confidence = match best.odds {
            Pattern::SURE if findings.is_empty() && !is_warning && !has_rival => Confidence::Confirmed,
            Pattern::LIKELY.. => Confidence::Likely,
            _ => Confidence::Possible,
        };
        let mut quoted: Vec<&Sighting> = own().map(|suspect| suspect.seen).take(MAX_QUOTES).collect();
        quoted.sort_by_key(|seen| seen.first);
        quoted.dedup_by_key(|seen| seen.first);
        let symptoms = folded.iter().filter(|(root, _)| *root == cause.name).take(MAX_QUOTES);
        findings.push(Finding {
            cause: cause.name.to_owned(),
            link: own().filter(|suspect| suspect.odds == best.odds).filter_map(Suspect::link).min(),
            severity: if is_warning { Severity::Warning } else { Severity::Blocker },
            confidence,
            summary: cause.title.to_owned(),
            evidence: quoted.iter().map(|seen| Evidence { from: lines(seen), text: seen.quote.clone() }).collect(),
            fix: vec![Fix {
                on: "the affected machine".to_owned(),
                text: cause.advice.to_owned(),
                command: cause.command.map(str::to_owned),
                ..Fix::default()
            }],
            explains: symptoms.map(|(_, seen)| format!("{}: {}", lines(seen), seen.quote)).collect(),
            path: None,
            check: (confidence != Confidence::Confirmed).then(|| cause.check.to_owned()),
            relations: Default::default(),
        });
    }
    findings
}

fn lines(seen: &Sighting) -> String {
    let first = match seen.joined_to {
        Some(end) => format!("lines {}-{end}", seen.first.line),
        None => format!("line {}", seen.first.line),
    };
    match seen.count {
        ..=1 => first,
        count => format!("{first} ({count} times, to line {})", seen.last.line),
    }
}
