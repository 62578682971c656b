//! Removes secrets before a report or a bundle is written, and keeps what diagnosis needs.
//!
//! A secret is found by its format (a JWT, a private key) or by the name that it is given (`password=`). One with
//! neither, such as a password alone on a line, cannot be told from other text.

mod assignments;
mod encoded;
mod formats;
mod names;
mod structured;

use std::ops::Range;

use regex::bytes::{Regex, RegexBuilder};

/// The replacement for a secret. It needs no quoting in JSON strings, YAML, URLs or a shell.
pub const PLACEHOLDER: &str = "REDACTED";

/// How deep JSON inside JSON strings, and base64 inside base64, is opened.
const MAX_NESTING: usize = 6;

/// JSON and JSON Lines stay valid, but a document that contained a secret is reformatted.
pub fn text(text: &str) -> String {
    nested_text(text, 0)
}

pub fn json(value: &mut serde_json::Value) {
    structured::redact(value, 0);
}

fn nested_text(text: &str, nesting: usize) -> String {
    let text = into_string(encoded::private_keys(text.as_bytes()));
    if let Some(document) = structured::document(&text, nesting) {
        return document;
    }
    let mut clean = String::with_capacity(text.len());
    let mut prose = String::new();
    for line in text.split_inclusive('\n') {
        // A line of a document that was cut short, such as `"--token"`, needs the lines around it.
        match line.starts_with('{').then(|| structured::document(line, nesting)).flatten() {
            Some(document) => clean.extend([plain(&std::mem::take(&mut prose), nesting), document]),
            None => prose.push_str(line),
        }
    }
    clean + &plain(&prose, nesting)
}

fn plain(text: &str, nesting: usize) -> String {
    // Removing one secret can bring the next into view, by joining a name to its value.
    const MAX_ROUNDS: usize = 4;
    let mut text = text.as_bytes().to_vec();
    for _ in 0..MAX_ROUNDS {
        let clean = assignments::redact(&formats::redact(encoded::base64(&text, nesting)));
        if clean == text {
            break;
        }
        text = clean;
    }
    into_string(text)
}

fn into_string(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

#[expect(clippy::expect_used, reason = "the patterns are constants, and every test compiles them all")]
fn pattern(source: &str) -> Regex {
    RegexBuilder::new(source).unicode(false).build().expect("a valid pattern")
}

/// Up to `length` bytes that end at `end`.
fn before(text: &[u8], end: usize, length: usize) -> &[u8] {
    text.get(end.saturating_sub(length)..end).unwrap_or_default()
}

fn after(text: &[u8], start: usize) -> &[u8] {
    text.get(start..).unwrap_or_default()
}

/// Copies a text from left to right, leaving out the secrets.
struct Redactor<'a> {
    text: &'a [u8],
    clean: Vec<u8>,
    copied: usize,
}

impl<'a> Redactor<'a> {
    fn new(text: &'a [u8]) -> Self {
        Self { text, clean: Vec::with_capacity(text.len()), copied: 0 }
    }

    fn hide(&mut self, secret: Range<usize>) {
        self.replace(secret, PLACEHOLDER.as_bytes());
    }

    fn replace(&mut self, secret: Range<usize>, with: &[u8]) {
        if let Some(kept) = self.text.get(self.copied..secret.start) {
            self.clean.extend_from_slice(kept);
            self.clean.extend_from_slice(with);
        }
        self.copied = self.copied.max(secret.end);
    }

    fn finish(mut self) -> Vec<u8> {
        self.clean.extend_from_slice(after(self.text, self.copied));
        self.clean
    }
}
