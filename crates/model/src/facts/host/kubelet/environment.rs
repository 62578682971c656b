//! Variables as systemd reads and expands them.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// More than any kubelet is given. It bounds what variables that refer to each other can grow to.
const MAX_VALUE_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Default)]
pub(super) struct Environment(BTreeMap<String, String>);

impl Environment {
    pub fn set(&mut self, name: &str, value: &str) {
        if value.len() <= MAX_VALUE_BYTES {
            self.0.insert(name.to_owned(), value.to_owned());
        }
    }

    /// The `Environment` property, as `systemctl show` prints it.
    pub fn read_property(&mut self, text: &str) {
        for assignment in words(text) {
            if let Some((name, value)) = assignment.split_once('=') {
                self.set(name, value);
            }
        }
    }

    /// An `EnvironmentFile`. A value may be quoted, and may go on over several lines.
    pub fn read_file(&mut self, text: &str) {
        let text = text.replace("\r\n", "\n");
        let mut chars = text.chars().peekable();
        while chars.peek().is_some() {
            let name: String = std::iter::from_fn(|| chars.next_if(|c| !['=', '\n'].contains(c))).collect();
            if name.trim_start().starts_with(['#', ';']) {
                chars.find(|c| *c == '\n');
            } else if chars.next() == Some('=') {
                self.set(name.trim(), &read_value(&mut chars));
            }
        }
    }

    /// A variable that is a whole word becomes any number of words.
    pub fn expand(&self, word: &str) -> Vec<String> {
        let text = self.substitute(word);
        match whole_variable(word) {
            Some(_) => words(&text),
            None => vec![text],
        }
    }

    pub fn substitute(&self, text: &str) -> String {
        static VARIABLE: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r"\$(?:(\w+)|\{(\w+)(?::?-([^}]*))?\})").ok());
        let value = |found: &Captures| {
            let set = found.get(1).or(found.get(2)).and_then(|name| self.0.get(name.as_str()));
            let default = found.get(3).map_or("", |default| default.as_str());
            set.filter(|value| !value.is_empty()).map_or(default, String::as_str).to_owned()
        };
        VARIABLE.as_ref().map_or_else(|| text.to_owned(), |variable| variable.replacen(text, 32, value).into_owned())
    }
}

/// The name in `$NAME` or `${NAME}`.
pub(super) fn whole_variable(word: &str) -> Option<&str> {
    let name = word.strip_prefix('$')?;
    let name = name.strip_prefix('{').and_then(|name| name.strip_suffix('}')).unwrap_or(name);
    let name = name.split_once(":-").map_or(name, |(name, _)| name);
    is_name(name).then_some(name)
}

pub(super) fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// systemd is lenient about a quote that is not closed.
pub(super) fn words(text: &str) -> Vec<String> {
    shlex::split(text).unwrap_or_else(|| text.split_whitespace().map(str::to_owned).collect())
}

fn read_value(chars: &mut Peekable<Chars>) -> String {
    let mut value = String::new();
    let mut quote = None;
    // A quote opens only at the start of the value, or after another has closed.
    let mut may_open = true;
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, '\n') => break,
            (None, ' ' | '\t') if may_open => {}
            (None, '"' | '\'') if may_open => quote = Some(c),
            (Some(open), _) if c == open => quote = None,
            (None | Some('"'), '\\') => match chars.next() {
                Some('\n') | None => {}
                Some(next) if quote.is_none() || "\"\\`$".contains(next) => value.push(next),
                Some(next) => value.extend(['\\', next]),
            },
            _ => {
                may_open &= quote.is_some();
                value.push(c);
            }
        }
    }
    value.trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_as_systemd_reads_it() {
        let mut environment = Environment::default();
        environment.read_file(
            "# A=\"comment\r\n\r\nA=\"--one \\\r\n--two=\\\"x y\\\"\n --three\"\n B = --b='1' \nexport C=1\n;D=1\nE='a\\b'\nA2=",
        );
        assert_eq!(environment.expand("$A"), ["--one", "--two=x y", "--three"]);
        assert_eq!(environment.substitute("${B}|$C|$D|$E|${A2:-unset}"), "--b='1'|||a\\b|unset");
        assert_eq!(environment.expand("--name=${NOTHING}"), ["--name="]);
        assert_eq!(environment.expand("$NOTHING"), [""; 0]);
    }
}
