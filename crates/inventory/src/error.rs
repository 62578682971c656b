//! An error, and its location in the inventory.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// Displays as `FILE:LINE: what is wrong`.
#[derive(Debug, Clone, PartialEq)]
pub struct Error {
    location: String,
    problem: String,
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        // File names and patterns must not send control characters to the terminal.
        formatter.write_str(&format!("{}: {}", self.location, self.problem).replace(char::is_control, "?"))
    }
}

impl std::error::Error for Error {}

#[derive(Debug, Clone)]
pub struct Location {
    file: Arc<str>,
    line: Option<usize>,
}

impl Location {
    pub fn named(name: &str) -> Self {
        Self { file: name.into(), line: None }
    }

    pub fn of_path(path: &Path) -> Self {
        if path == "-" { Self::named("standard input") } else { Self::named(&path.to_string_lossy()) }
    }

    pub fn file(&self) -> &Path {
        Path::new(&*self.file)
    }

    pub fn at_line(&self, line: usize) -> Self {
        Self { file: self.file.clone(), line: Some(line) }
    }

    pub fn error(&self, problem: impl fmt::Display) -> Error {
        Error { location: self.to_string(), problem: problem.to_string() }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.line {
            Some(line) => write!(formatter, "{}:{line}", self.file),
            None => formatter.write_str(&self.file),
        }
    }
}
