//! How a cause shows in a log.

use joinctl_model::link::Link;

/// One wording of a fault.
///
/// Regexes ignore case and see one cleaned line, with escapes and colours undone. Each top-level alternative needs
/// five plain characters in a row, or a group whose alternatives all have them: a line is searched for those before
/// the regex is even compiled. Groups are plain `(…)`, without flags.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    pub regex: &'static str,
    /// An estimate, out of 100, of how often the wording means this cause. It ranks the causes that share a line, so
    /// a narrow wording needs higher odds than the broad one that it contains.
    pub odds: u8,
    pub role: PatternRole,
    /// The link, where the wording implies it. Otherwise the line's port or URL decides.
    pub link: Option<Link>,
    /// The line must not match this.
    pub unless: Option<&'static str>,
    /// Some line of the log must match this.
    pub given: Option<&'static str>,
    /// This must hold of the values in the line.
    pub when: Option<Comparison>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    /// One IPv4 address is in the line twice.
    RepeatsAnAddress,
    /// Of two different IPv4 ranges in the line, one contains the other.
    RangesOverlap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatternRole {
    Fault,
    /// Follows from many faults, so any likely fault in the same log accounts for it.
    Symptom,
    /// Healthy hosts print it too. Never a blocker.
    Warning,
}

impl Pattern {
    /// The words allow nothing else: `confirmed`.
    pub const SURE: u8 = 100;
    /// From here up a cause is `likely`, and below it `possible`.
    pub const LIKELY: u8 = 50;

    pub const fn new(odds: u8, regex: &'static str) -> Self {
        Self { regex, odds, role: PatternRole::Fault, link: None, unless: None, given: None, when: None }
    }

    pub const fn sure(regex: &'static str) -> Self {
        Self::new(Self::SURE, regex)
    }

    /// A wording that several causes share, each with its own [`odds`](Self::odds).
    pub const fn shared(regex: &'static str) -> Self {
        Self::new(0, regex)
    }

    pub const fn odds(self, odds: u8) -> Self {
        Self { odds, ..self }
    }

    pub const fn symptom(self) -> Self {
        Self { role: PatternRole::Symptom, ..self }
    }

    pub const fn warning(self) -> Self {
        Self { role: PatternRole::Warning, ..self }
    }

    pub const fn on(self, link: Link) -> Self {
        Self { link: Some(link), ..self }
    }

    pub const fn unless(self, regex: &'static str) -> Self {
        Self { unless: Some(regex), ..self }
    }

    pub const fn given(self, regex: &'static str) -> Self {
        Self { given: Some(regex), ..self }
    }

    pub const fn when(self, comparison: Comparison) -> Self {
        Self { when: Some(comparison), ..self }
    }
}
