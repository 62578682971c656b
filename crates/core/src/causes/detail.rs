//! How a cause is worded with the values in a log line.

/// In each text, `{name}` stands for the regex's group of that name. A text that is `None` stays as the cause has it.
#[derive(Clone, Copy, Debug)]
pub struct Detail {
    /// It ignores case, and sees the line as the report quotes it.
    pub regex: &'static str,
    /// Follows the cause's title and a colon.
    pub summary: &'static str,
    pub check: Option<&'static str>,
    pub advice: Option<&'static str>,
    pub command: Option<&'static str>,
}

impl Detail {
    pub const fn new(regex: &'static str, summary: &'static str) -> Self {
        Self { regex, summary, check: None, advice: None, command: None }
    }

    pub const fn check(self, text: &'static str) -> Self {
        Self { check: Some(text), ..self }
    }

    /// The cause's own command belongs to its own advice, so this drops it.
    pub const fn advice(self, text: &'static str) -> Self {
        Self { advice: Some(text), ..self }
    }

    pub const fn command(self, text: &'static str) -> Self {
        Self { command: Some(text), ..self }
    }
}
