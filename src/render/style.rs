//! Colour, and the marks that start a line.

use crate::terminal::escape_controls;

#[derive(Clone, Copy)]
pub enum Style {
    Plain,
    Colour,
}

#[derive(Clone, Copy)]
pub enum Mark {
    Good,
    Bad,
    Warning,
    Unknown,
}

impl Style {
    fn paint(self, code: u8, text: &str) -> String {
        match self {
            Self::Plain => text.to_owned(),
            Self::Colour => format!("\x1b[{code}m{text}\x1b[0m"),
        }
    }

    pub fn bold(self, text: &str) -> String {
        self.paint(1, text)
    }

    pub fn dim(self, text: &str) -> String {
        self.paint(2, text)
    }

    pub fn command(self, text: &str) -> String {
        self.paint(36, text)
    }

    pub fn mark(self, mark: Mark) -> String {
        match mark {
            Mark::Good => self.paint(32, "✓"),
            Mark::Bad => self.paint(31, "✗"),
            Mark::Warning => self.paint(33, "!"),
            Mark::Unknown => self.paint(33, "?"),
        }
    }
}

/// Text from elsewhere cannot pass for a line of the report's own.
pub fn one_line(text: &str) -> String {
    escape_controls(text).trim().replace('\n', " ⏎ ")
}
