//! Questions, and what SSH servers have to say to the user.

use std::io::IsTerminal;

use joinctl_reach::{Display, Prompter};
use secrecy::SecretString;

use super::output::{escape_controls, say, without_status, write};

pub fn can_ask() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

pub struct TerminalPrompt;

impl Prompter for TerminalPrompt {
    fn secret(&self, prompt: &str) -> Option<SecretString> {
        without_status(|| rpassword::prompt_password(escape_controls(prompt)).ok().map(Into::into))
    }

    fn confirm(&self, question: &str) -> bool {
        without_status(|| {
            write(&format!("{} [y/N] ", question.trim_end()));
            let mut answer = String::new();
            std::io::stdin().read_line(&mut answer).is_ok()
                && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())
        })
    }
}

impl Display for TerminalPrompt {
    /// Marks every line, so that a server's words cannot pass for joinctl's.
    fn show(&self, host: &str, text: &str) {
        say(text.lines().map(|line| format!("{host} says: {line}")).collect::<Vec<_>>().join("\n"));
    }
}

/// A yes-or-no question.
pub async fn ask(question: String) -> bool {
    tokio::task::spawn_blocking(move || TerminalPrompt.confirm(&question)).await.unwrap_or_default()
}
