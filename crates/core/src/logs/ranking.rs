//! Turns matched lines into findings: drops errors that were resolved, folds symptoms under their root cause, and ranks
//! the rest.

use std::cmp::Reverse;
use std::collections::HashMap;

use joinctl_model::link::Link;
use joinctl_model::report::{CauseFamily, Confidence, Evidence, Finding, Fix, Severity};

use super::groups::{MatchGroup, MatchGroups};
use super::index::INDEX;
use super::{Position, details, link};
use crate::causes::{Cause, Pattern, PatternRole, harmless, recovery};
use crate::platforms;

/// A cause needs at least these odds to explain the causes that list it in `explained_by`.
const ROOT_CAUSE_ODDS: u8 = 70;
/// A possible cause gets at least these odds if the log also has a warning about it.
const ODDS_AFTER_WARNING: u8 = 65;
/// A wording with lower odds also follows from faults that the catalogue lacks.
const SPECIFIC_ODDS: u8 = 75;
/// The same for a cause that others explain, such as a service that is down.
const SPECIFIC_ODDS_OF_AN_EFFECT: u8 = 81;
const MAX_QUOTES: usize = 4;
const MAX_NOTES: usize = 3;

/// A cause that may explain a group of matched lines.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    cause: &'static Cause,
    pattern: &'static Pattern,
    odds: u8,
    role: PatternRole,
    group: &'a MatchGroup,
}

impl Candidate<'_> {
    fn link(&self) -> Option<Link> {
        match CauseFamily::of(self.cause.name) {
            Some(CauseFamily::Ssh) => Some(Link::Ssh),
            _ if link::applies_to(self.cause) => self.pattern.link.or(self.group.link),
            Some(CauseFamily::Packages | CauseFamily::Tunnel | CauseFamily::Runtime | CauseFamily::Etcd) => {
                self.pattern.link
            }
            _ => None,
        }
    }

    fn rank(&self) -> (bool, Reverse<u8>, Position) {
        (self.role == PatternRole::Warning, Reverse(self.odds), self.group.first)
    }

    fn is_vague(&self) -> bool {
        self.role == PatternRole::Symptom || self.odds < Pattern::LIKELY
    }

    fn is_specific(&self) -> bool {
        let least = if self.cause.explained_by.is_empty() { SPECIFIC_ODDS } else { SPECIFIC_ODDS_OF_AN_EFFECT };
        self.role == PatternRole::Fault && self.odds >= least
    }

    fn explains(&self, other: &Candidate) -> bool {
        if self.role != PatternRole::Fault {
            return false;
        }
        let is_root = self.odds >= ROOT_CAUSE_ODDS && other.cause.explained_by.contains(&self.cause.name);
        is_root || (other.role != PatternRole::Fault && other.is_vague() && self.odds >= Pattern::LIKELY)
    }
}

/// Caches the last position of each context and recovery regex.
struct Context<'a> {
    groups: &'a MatchGroups,
    last: HashMap<&'static str, Option<Position>>,
}

impl<'a> Context<'a> {
    fn last(&mut self, regex: &'static str) -> Option<Position> {
        *self.last.entry(regex).or_insert_with(|| self.groups.last(regex))
    }

    /// The causes that may explain the group, most likely first.
    fn candidates(&mut self, group: &'a MatchGroup) -> Vec<Candidate<'a>> {
        let mut candidates = Vec::new();
        if group.has(harmless::NOISE) {
            return candidates;
        }
        let is_warning = group.has(harmless::CAUTION);
        for matcher in group.matchers.iter().filter_map(|&id| INDEX.matchers.get(id)) {
            let max_odds =
                if group.joined_to.is_some() && matcher.has_wildcard() { Pattern::SURE - 1 } else { Pattern::SURE };
            for &(cause, pattern) in &matcher.causes {
                if pattern.given.is_none_or(|given| self.last(given).is_some()) {
                    let role = if is_warning { PatternRole::Warning } else { pattern.role };
                    candidates.push(Candidate { cause, pattern, odds: pattern.odds.min(max_odds), role, group });
                }
            }
        }
        candidates.sort_by_key(Candidate::rank);
        if let Some(&top) = candidates.first() {
            let is_alternative = |other: &Candidate| match top.odds {
                Pattern::SURE => other.odds == Pattern::SURE,
                _ => other.pattern.regex == top.pattern.regex || !top.explains(other),
            };
            candidates.retain(is_alternative);
        }
        candidates
    }

    /// The first later line that shows that the fault was resolved.
    fn recovery(&mut self, top: &Candidate) -> Option<Position> {
        let link = top.pattern.link.or(top.link());
        let by_link = recovery::BY_LINK.iter().filter(|(of, _)| Some(*of) == link).map(|(_, regex)| *regex);
        let with_platforms = |regex: &'static str| {
            let platforms = platforms::ALL.iter().filter(move |_| regex == recovery::REGISTERED);
            platforms.flat_map(|platform| platform.logs.registered).copied().chain([regex])
        };
        let regexes = top.cause.recovered_by.iter().copied().chain(by_link).chain([recovery::JOINED]);
        let last = top.group.last;
        regexes
            .flat_map(with_platforms)
            .filter_map(|regex| self.last(regex))
            .filter(|position| position.order > last.order && !last.is_final_result)
            .min()
    }
}

pub fn joined_at(groups: &MatchGroups) -> Option<Position> {
    groups.last(recovery::JOINED)
}

pub struct Decision {
    pub findings: Vec<Finding>,
    /// About the faults that were resolved before the end of the log.
    pub notes: Vec<String>,
    /// A blocker rests on a wording that points to its cause, and not only to something that many faults bring about.
    pub is_specific: bool,
}

pub fn decide(groups: &MatchGroups) -> Decision {
    let mut context = Context { groups, last: HashMap::new() };
    let mut unresolved = Vec::new();
    let mut notes = Vec::new();
    for group in groups.all() {
        let candidates = context.candidates(group);
        let Some(&top) = candidates.first() else { continue };
        match context.recovery(&top) {
            None => unresolved.push((top, candidates)),
            Some(recovery) if top.role == PatternRole::Fault && notes.len() < MAX_NOTES => {
                notes.push(format!(
                    "The error on line {} was resolved by line {}: {}",
                    group.first.line, recovery.line, group.quote
                ));
            }
            Some(_) => {}
        }
    }
    unresolved.sort_by_key(|(top, _)| top.rank());

    let mut top_candidates: Vec<Candidate> = Vec::new();
    for (top, _) in &unresolved {
        if !top_candidates.iter().any(|known| std::ptr::eq(known.pattern, top.pattern) && known.role == top.role) {
            top_candidates.push(*top);
        }
    }
    let mut remaining = Vec::new();
    let mut folded = Vec::new();
    for (top, candidates) in unresolved {
        match root_of(top, &top_candidates) {
            Some(root) => folded.push((root, top.group)),
            None => remaining.extend(candidates),
        }
    }
    let warnings = remaining
        .iter()
        .filter(|candidate| candidate.role == PatternRole::Warning && candidate.odds >= Pattern::LIKELY);
    let warned: Vec<_> = warnings.map(|warning| warning.cause.name).collect();
    for candidate in remaining.iter_mut().filter(|candidate| candidate.role != PatternRole::Warning) {
        if warned.contains(&candidate.cause.name) {
            candidate.odds = candidate.odds.max(ODDS_AFTER_WARNING);
        }
    }
    remaining.sort_by_key(Candidate::rank);
    let is_specific = remaining.iter().any(Candidate::is_specific);
    Decision { findings: findings(&remaining, &folded), notes, is_specific }
}

/// Follows the causes that explain `candidate` to the root cause.
fn root_of(candidate: Candidate, top_candidates: &[Candidate]) -> Option<&'static str> {
    let chain =
        std::iter::successors(Some(candidate), |last| top_candidates.iter().find(|top| top.explains(last)).copied());
    chain.skip(1).take(top_candidates.len()).last().map(|root| root.cause.name)
}

fn findings(ranked: &[Candidate], folded: &[(&str, &MatchGroup)]) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for best in ranked {
        let cause = best.cause;
        if findings.iter().any(|finding| finding.cause == cause.name) {
            continue;
        }
        let is_warning = best.role == PatternRole::Warning;
        let own = || ranked.iter().filter(|candidate| candidate.cause.name == cause.name);
        let has_alternative =
            ranked.iter().any(|other| std::ptr::eq(other.group, best.group) && other.cause.name != cause.name);
        // Text cannot show that a second fault is independent of the first, so only the first is ever confirmed.
        let confidence = match best.odds {
            Pattern::SURE if findings.is_empty() && !is_warning && !has_alternative => Confidence::Confirmed,
            Pattern::LIKELY.. => Confidence::Likely,
            _ => Confidence::Possible,
        };
        let mut quoted: Vec<&MatchGroup> = own().map(|candidate| candidate.group).take(MAX_QUOTES).collect();
        quoted.sort_by_key(|group| group.first);
        quoted.dedup_by_key(|group| group.first);
        let symptoms = folded.iter().filter(|(root, _)| *root == cause.name).take(MAX_QUOTES);
        let mut finding = Finding {
            cause: cause.name.to_owned(),
            link: own().filter(|candidate| candidate.odds == best.odds).filter_map(Candidate::link).min(),
            severity: if is_warning { Severity::Warning } else { Severity::Blocker },
            confidence,
            summary: cause.title.to_owned(),
            evidence: quoted
                .iter()
                .map(|group| Evidence { from: describe_lines(group), text: group.quote.clone() })
                .collect(),
            fix: vec![Fix {
                on: "the affected machine".to_owned(),
                text: cause.advice.to_owned(),
                command: cause.command.map(str::to_owned),
                ..Fix::default()
            }],
            explains: symptoms.map(|(_, group)| format!("{}: {}", describe_lines(group), group.quote)).collect(),
            path: None,
            check: (confidence != Confidence::Confirmed).then(|| cause.check.to_owned()),
            relations: Default::default(),
        };
        details::fill(&mut finding, cause);
        findings.push(finding);
    }
    findings
}

fn describe_lines(group: &MatchGroup) -> String {
    let first = match group.joined_to {
        Some(end) => format!("lines {}-{end}", group.first.line),
        None => format!("line {}", group.first.line),
    };
    match group.count {
        ..=1 => first,
        count => format!("{first} ({count} times, to line {})", group.last.line),
    }
}
