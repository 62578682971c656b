//! Findings about the machine itself.

use joinctl_model::report::{Confidence, Finding, NamedCause};
use joinctl_model::shell;

use super::HostContext;

impl HostContext<'_> {
    /// A blocker whose summary starts with the machine's name.
    pub fn confirmed(&self, cause: &impl NamedCause, rest: impl AsRef<str>) -> Finding {
        Finding::new(cause, Confidence::Confirmed, format!("{} {}", self.name, rest.as_ref()))
    }

    pub fn add_command(&self) -> String {
        format!("joinctl add {}", shell::quote(&self.name))
    }

    pub fn likely(&self, cause: &impl NamedCause, rest: impl AsRef<str>) -> Finding {
        Finding { confidence: Confidence::Likely, ..self.confirmed(cause, rest) }
    }
}
