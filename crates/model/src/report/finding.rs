//! A finding, and how a rule words one.

use serde::{Deserialize, Serialize};

use super::{CauseFamily, Job, NamedCause, Root};
use crate::link::Link;
use crate::redact;
use crate::step::{Step, StepKind};

const MAX_EVIDENCE_CHARS: usize = 700;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub cause: String,
    pub link: Option<Link>,
    pub severity: Severity,
    pub confidence: Confidence,
    pub summary: String,
    pub evidence: Vec<Evidence>,
    pub fix: Vec<Fix>,
    /// Symptoms that this cause accounts for.
    pub explains: Vec<String>,
    /// The way from dialler to listener, for a finding about a link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<Path>,
    /// What would settle a finding that is not confirmed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    #[serde(skip)]
    pub relations: Relations,
}

/// How a finding bears on others and on `add`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Relations {
    /// The blockers that explain it away.
    pub symptom_of: Vec<Root>,
    /// Tells two faults with one cause apart.
    pub fault: String,
    /// `add` puts it right, so it is no reason to refuse the host.
    pub fixed_by_add: bool,
    /// The job that it stops, where its link does not say.
    pub stops: Option<Job>,
    /// It rests on the wording of a log line alone.
    pub is_from_log: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Blocker,
    Warning,
}

/// Ordered from the surest down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    /// The evidence allows nothing else.
    Confirmed,
    Likely,
    Possible,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub from: String,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fix {
    pub on: String,
    pub text: String,
    pub command: Option<String>,
    #[serde(default)]
    pub grade: Grade,
    /// What `--fix` runs.
    #[serde(skip)]
    pub step: Option<Step>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    /// It restores what a node needs, and takes nothing away.
    Safe,
    /// It changes something that someone may have chosen.
    Consent,
    /// joinctl will not do it.
    #[default]
    Advice,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Path {
    pub places: Vec<String>,
    /// The index of the first place that was not reached.
    pub broken_before: usize,
}

impl Finding {
    /// A blocker. In `summary`, a colon parts what is wrong from why.
    pub fn new(cause: &impl NamedCause, confidence: Confidence, summary: impl Into<String>) -> Self {
        Self {
            cause: cause.name().to_owned(),
            link: None,
            severity: Severity::Blocker,
            confidence,
            summary: summary.into(),
            evidence: Vec::new(),
            fix: Vec::new(),
            explains: Vec::new(),
            path: None,
            check: None,
            relations: Relations::default(),
        }
    }

    pub fn with_evidence(mut self, from: &str, text: impl AsRef<str>) -> Self {
        self.evidence.push(Evidence::new(from, text));
        self
    }

    pub fn with_optional_evidence(self, from: &str, text: Option<impl AsRef<str>>) -> Self {
        text.into_iter().fold(self, |finding, text| finding.with_evidence(from, text))
    }

    pub fn blocks_if(mut self, blocks: bool) -> Self {
        self.severity = if blocks { Severity::Blocker } else { Severity::Warning };
        self
    }

    pub fn on_link(mut self, link: Link) -> Self {
        self.link = Some(link);
        self
    }

    pub fn advise(self, on: &str, text: impl Into<String>) -> Self {
        self.push_fix(Fix { on: on.to_owned(), text: text.into(), ..Fix::default() })
    }

    /// A command for the operator, which joinctl will not run.
    pub fn suggest(self, on: &str, text: impl Into<String>, command: impl Into<String>) -> Self {
        self.push_fix(Fix { on: on.to_owned(), text: text.into(), command: Some(command.into()), ..Fix::default() })
    }

    /// What `--fix` does. `by_hand` is the short way to do the same.
    pub fn fix_with(self, on: &str, grade: Grade, step: Option<Step>, by_hand: Option<String>) -> Self {
        let Some(step) = step else { return self };
        self.push_fix(Fix {
            on: on.to_owned(),
            text: format!("{}.", step.title),
            command: by_hand,
            grade,
            step: Some(step),
        })
    }

    /// A fix that is one command.
    pub fn fix_with_command(
        self,
        on: &str,
        grade: Grade,
        title: impl Into<String>,
        command: impl Into<String>,
    ) -> Self {
        let command = command.into();
        self.fix_with(on, grade, Some(Step::script(StepKind::Fix, title, format!("{command}\n"))), Some(command))
    }

    fn push_fix(mut self, fix: Fix) -> Self {
        self.fix.push(fix);
        self
    }

    pub fn symptom_of(mut self, roots: &[Root]) -> Self {
        self.relations.symptom_of = roots.to_vec();
        self
    }

    pub fn fixed_by_add(mut self, is_fixed: bool) -> Self {
        self.relations.fixed_by_add |= is_fixed;
        self
    }

    pub fn is(&self, cause: &impl NamedCause) -> bool {
        self.cause == cause.name()
    }

    pub fn family(&self) -> Option<CauseFamily> {
        CauseFamily::of(&self.cause)
    }

    pub fn headline(&self) -> &str {
        self.summary.split_once(": ").map_or(&self.summary, |(headline, _)| headline)
    }
}

impl Evidence {
    pub fn new(from: &str, text: impl AsRef<str>) -> Self {
        // A secret that was cut in half would no longer be recognised.
        let text = redact::text(text.as_ref().trim());
        let cut = if text.chars().nth(MAX_EVIDENCE_CHARS).is_some() { "…" } else { "" };
        Self { from: from.to_owned(), text: text.chars().take(MAX_EVIDENCE_CHARS).chain(cut.chars()).collect() }
    }
}
