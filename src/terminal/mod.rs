//! The terminal: progress, questions and logs, with text from elsewhere kept from acting on it.

mod logging;
mod output;
mod progress;
mod prompt;

use std::io::IsTerminal;

pub use self::logging::{LogStyle, start_logging};
pub use self::output::{clear_status, escape_controls, say};
pub use self::progress::TerminalProgress;
pub use self::prompt::{TerminalPrompt, ask, can_ask};

#[derive(Clone, Copy, PartialEq)]
pub enum Verbosity {
    Normal,
    Verbose,
}

pub fn wants_colour() -> bool {
    std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) && !is_dumb()
}

fn is_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|name| name == "dumb")
}
