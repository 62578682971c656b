//! The terminal: progress, questions, and text from elsewhere kept from acting on it.

pub mod board;

use std::io::{IsTerminal, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use joinctl_reach::{Display, Prompter};
use secrecy::SecretString;

/// How many lines at the end of standard error are a status that the next thing replaces.
static STATUS_LINES: Mutex<usize> = Mutex::new(0);
static IS_ASKING: AtomicBool = AtomicBool::new(false);

pub fn can_ask() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

pub fn wants_colour() -> bool {
    std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) && !is_dumb()
}

fn is_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|name| name == "dumb")
}

/// Shows control characters, escape sequences and direction overrides instead of obeying them.
pub fn inert(text: &str) -> String {
    let is_active =
        |c: char| (c.is_control() && c != '\n') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let shown = text.chars().filter(|c| *c != '\r').map(|c| if c == '\t' { ' ' } else { c });
    shown.map(|c| if is_active(c) { c.escape_unicode().to_string() } else { c.to_string() }).collect()
}

/// A closed standard error is no reason to abandon a host half way.
fn write(text: &str, status_lines: usize) {
    let Some(mut shown) = STATUS_LINES.lock().ok().filter(|_| status_lines == 0 || !IS_ASKING.load(Ordering::SeqCst))
    else {
        return;
    };
    let erase = vec!["\r\x1b[K"; std::mem::replace(&mut shown, status_lines)].join("\x1b[A");
    drop(write!(std::io::stderr(), "{erase}{text}"));
}

pub fn say(text: impl AsRef<str>) {
    write(&format!("{}\n", inert(text.as_ref())), 0);
}

pub fn clear_status() {
    write("", 0);
}

fn can_redraw() -> bool {
    std::io::stderr().is_terminal() && !is_dumb()
}

/// With wrapping off, a long line cannot leave a tail that the next one does not erase.
fn show_status(lines: &[String]) {
    let shown: Vec<String> = lines.iter().map(|line| inert(line).replace('\n', " ")).collect();
    write(&format!("\x1b[?7l{}\x1b[?7h", shown.join("\n")), lines.len());
}

fn asking<T>(ask: impl FnOnce() -> T) -> T {
    IS_ASKING.store(true, Ordering::SeqCst);
    clear_status();
    let answer = ask();
    IS_ASKING.store(false, Ordering::SeqCst);
    answer
}

pub struct Terminal;

impl Prompter for Terminal {
    fn secret(&self, prompt: &str) -> Option<SecretString> {
        asking(|| rpassword::prompt_password(inert(prompt)).ok().map(Into::into))
    }

    fn confirm(&self, question: &str) -> bool {
        asking(|| {
            write(&format!("{} [y/N] ", inert(question.trim_end())), 0);
            let mut answer = String::new();
            std::io::stdin().read_line(&mut answer).is_ok()
                && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())
        })
    }
}

impl Display for Terminal {
    fn show(&self, host: &str, text: &str) {
        say(quoted(host, text));
    }
}

/// Marks every line, so that a server's words cannot pass for joinctl's.
fn quoted(host: &str, text: &str) -> String {
    text.lines().map(|line| format!("{host} says: {line}")).collect::<Vec<_>>().join("\n")
}

pub async fn confirm(question: String) -> bool {
    tokio::task::spawn_blocking(move || Terminal.confirm(&question)).await.unwrap_or_default()
}

/// One host's lines on standard error.
pub struct Progress {
    id: u64,
    host: String,
    verbose: bool,
    last_wait: Mutex<Option<(String, Instant)>>,
}

impl Progress {
    pub fn new(host: &str, verbose: bool) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let id = MADE.fetch_add(1, Ordering::Relaxed);
        board::note(id, &format!("{host}: looking"));
        Self { id, host: host.to_owned(), verbose, last_wait: Mutex::new(None) }
    }

    pub fn say(&self, text: impl AsRef<str>) {
        if !board::note(self.id, &format!("{}: {}", self.host, text.as_ref())) || self.verbose {
            self.announce(text);
        }
    }

    /// A line that stays, however many hosts there are.
    pub fn announce(&self, text: impl AsRef<str>) {
        say(format!("{}: {}", self.host, text.as_ref()));
    }

    /// What a wait is for. A terminal shows it in place; a log gets a line when it changes, and not too often.
    pub fn waiting(&self, what: impl AsRef<str>) {
        let line = format!("{}: {}", self.host, joinctl_core::redact::text(what.as_ref()).replace('\n', " "));
        if board::note(self.id, &line) {
            return;
        }
        if can_redraw() {
            return show_status(&[line]);
        }
        let Ok(mut last) = self.last_wait.lock() else { return };
        let is_due =
            |(said, at): &(String, Instant)| at.elapsed() > Duration::from_secs(if *said == line { 30 } else { 2 });
        if last.as_ref().is_none_or(is_due) {
            say(&line);
            *last = Some((line, Instant::now()));
        }
    }

    /// For `--verbose`: what is run on the host (`$`), and what it printed (`|`).
    pub fn detail(&self, mark: char, text: &str) {
        if self.verbose {
            joinctl_core::redact::text(text).lines().for_each(|line| self.announce(format!("  {mark} {line}")));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        board::forget(self.id);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn escape_sequences_stay_text() {
        assert_eq!(super::inert("a\x1b[2J\u{9b}\u{202e}\tb\r\n"), "a\\u{1b}[2J\\u{9b}\\u{202e} b\n");
    }
}
