//! Redacts values whose name marks them as secret, in flags, variables, YAML, TOML and fragments of JSON.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::names::{ENDING, SecretKind, is_random, secret_kind};
use super::{PLACEHOLDER, Redactor, after, before, pattern};

/// Only this much of a value is examined, which keeps the time linear when values are not redacted.
const PREVIEW_BYTES: usize = 200;
const MAX_NAME_BYTES: usize = 80;

/// Words that follow a flag in a sentence about it.
const PROSE: [&str; 16] = [
    "flag", "option", "argument", "is", "was", "to", "or", "and", "must", "cannot", "can", "with", "for", "requires",
    "in", "string",
];

static CANDIDATE: LazyLock<Regex> = LazyLock::new(|| {
    let quote = r#"(?:\\{0,7}["'])?"#;
    // Kubernetes gives a variable's name and its value in two fields.
    let pair = format!(r#"{quote}(?:[\s,]|\\{{1,4}}n){{1,80}}(?<pair>{quote}value{quote}:[ \t]*)"#);
    let assigned = format!(r"(?<assigned>{quote}[ \t]{{0,40}}(?:=>|[:=])[ \t]*)");
    let argument = r#"(?<argument>\\{0,7}["'],\s{0,80}|\r?\n[ \t]{0,80}- +|(?:[ \t]+\\\r?\n)?[ \t]+)"#;
    pattern(&format!("(?i)(?<ending>{ENDING})(?:{pair}|{assigned}|{argument})"))
});

/// The syntax of an assignment, which decides where its value ends.
#[derive(Clone, Copy, Default)]
struct Syntax {
    allows_spaces: bool,
    /// Ends the value, as `&` does in a query.
    delimiter: Option<u8>,
    /// The name is a word of a sentence or of a path, as in `failed to get token: timed out`.
    is_prose: bool,
    /// `name:value`, which is also how images and users are written.
    has_no_space: bool,
    is_argument: bool,
    /// The name is quoted, as in JSON, so the replacement for a number needs quotes too.
    has_quoted_name: bool,
}

pub fn redact(text: &[u8]) -> Vec<u8> {
    let mut redactor = Redactor::new(text);
    let mut from = 0;
    while let Some(groups) = CANDIDATE.captures_at(text, from) {
        let Some((whole, ending)) = groups.get(0).zip(groups.name("ending")) else { break };
        from = ending.end();
        let name_start = name_start(text, ending.start());
        let name = String::from_utf8_lossy(text.get(name_start..ending.end()).unwrap_or_default());
        let Some(secret_kind) = secret_kind(&name) else { continue };
        let prefix = before(text, name_start, MAX_NAME_BYTES);
        let syntax = match (groups.name("pair"), groups.name("assigned")) {
            (Some(_), _) if !follows_name_field(prefix) => continue,
            (Some(pair), _) if pair.as_bytes().ends_with(b":") => Syntax { delimiter: Some(b','), ..Syntax::default() },
            (Some(_), _) => Syntax { allows_spaces: true, ..Syntax::default() },
            (_, Some(separator)) => syntax(prefix, &name, separator.as_bytes()),
            _ if name.starts_with('-') => Syntax { is_argument: true, ..Syntax::default() },
            _ => continue,
        };
        let Some(secret) = secret(text, whole.end(), name_start, secret_kind, syntax) else { continue };
        from = secret.end;
        match groups.name("assigned").filter(|_| syntax.has_quoted_name && secret.start == whole.end()) {
            Some(separator) => {
                let quote = opening_quote(separator.as_bytes()).unwrap_or_default();
                redactor.replace(secret, &[quote, PLACEHOLDER.as_bytes(), quote].concat());
            }
            None => redactor.hide(secret),
        }
    }
    redactor.finish()
}

fn name_start(text: &[u8], ending: usize) -> usize {
    let is_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-.".contains(byte);
    let start = ending - before(text, ending, MAX_NAME_BYTES).iter().rev().take_while(is_name).count();
    // The n of an escaped line break is no part of the name.
    start + usize::from(start < ending && before(text, start, 1) == b"\\")
}

fn follows_name_field(prefix: &[u8]) -> bool {
    static NAME_FIELD: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?i)name[\\"']*:[ \t\\"']*$"#));
    NAME_FIELD.is_match(prefix)
}

fn syntax(prefix: &[u8], name: &str, separator: &[u8]) -> Syntax {
    static LINE_START: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:^|\n|\\n|\]:)[ \t#>+-]*$"));
    let has_quoted_name = opening_quote(separator).is_some();
    let is_bare_colon = separator.starts_with(b":");
    let starts_line = LINE_START.is_match(prefix);
    let is_word =
        name.bytes().all(|byte| byte.is_ascii_alphabetic()) && !name.bytes().skip(1).any(|b| b.is_ascii_uppercase());
    let follows_word = matches!(prefix, [.., last, b' '] if last.is_ascii_alphanumeric() || *last == b':');
    Syntax {
        allows_spaces: starts_line && !has_quoted_name && separator.ends_with(b" "),
        delimiter: match prefix.last() {
            _ if has_quoted_name => Some(b','),
            Some(b'?' | b'&') => Some(b'&'),
            Some(b';') => Some(b';'),
            _ => None,
        },
        is_prose: is_bare_colon && (prefix.ends_with(b"/") || (is_word && follows_word && !starts_line)),
        has_no_space: separator == b":",
        is_argument: false,
        has_quoted_name,
    }
}

/// Where the value that starts at `start` is, if it is a secret.
fn secret(
    text: &[u8],
    start: usize,
    name_start: usize,
    secret_kind: SecretKind,
    syntax: Syntax,
) -> Option<Range<usize>> {
    let rest = after(text, start);
    let preview = rest.get(..PREVIEW_BYTES).unwrap_or(rest);
    let shift = |range: Range<usize>| start + range.start..start + range.end;
    if secret_kind != SecretKind::SecretIfRandom
        && let Some(block) = block(rest, before(text, name_start, MAX_NAME_BYTES))
    {
        // A private key was already redacted line by line. Its first line stays, because it gives the type of key.
        let lines = rest.get(block.clone())?;
        return (!lines.starts_with(b"-----BEGIN") && secret_kind.should_redact(lines)).then(|| shift(block));
    }
    let range = value_range(preview, syntax);
    let value = preview.get(range.clone())?;
    let tail = after(preview, range.end);
    let is_quoted = range.start > 0;
    let is_secret =
        !value.starts_with(b"-----BEGIN") && (is_quoted || can_be_unquoted_secret(value, tail, secret_kind, syntax));
    (is_secret && secret_kind.should_redact(value)).then(|| shift(value_range(rest, syntax)))
}

/// `tail` is the text after the value.
fn can_be_unquoted_secret(value: &[u8], tail: &[u8], secret_kind: SecretKind, syntax: Syntax) -> bool {
    let opens_collection =
        matches!(value.first(), Some(b'{' | b'[')) && (syntax.has_quoted_name || syntax.has_no_space);
    let is_punctuation = matches!(value, b"{" | b"[" | b"|" | b">" | b"\\" | [b'=' | b'#', ..]);
    if opens_collection || is_punctuation {
        return false;
    }
    if syntax.is_argument {
        return !value.starts_with(b"-") && !PROSE.iter().any(|word| word.as_bytes() == value);
    }
    if syntax.has_no_space {
        return secret_kind == SecretKind::Password || is_random(value);
    }
    if syntax.is_prose {
        let ends_line = matches!(tail.first(), None | Some(b'\r' | b'\n'));
        let is_mixed = value.iter().any(u8::is_ascii_digit) && value.iter().any(u8::is_ascii_alphabetic);
        return (is_mixed && value.len() >= 6 && !value.ends_with(b":"))
            || (ends_line && secret_kind == SecretKind::Password);
    }
    true
}

/// The lines of a YAML block or of a TOML multi-line string.
fn block(rest: &[u8], prefix: &[u8]) -> Option<Range<usize>> {
    static YAML: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[|>][+-]?[ \t]{0,8}\r?\n"));
    if let Some(quotes) = [b"\"\"\"", b"'''"].into_iter().find(|quotes| rest.starts_with(*quotes)) {
        return Some(3..3 + after(rest, 3).windows(3).position(|window| window == quotes)?);
    }
    let start = YAML.find(rest)?.end();
    let indent = |line: &[u8]| line.iter().take_while(|byte| **byte == b' ').count();
    let column = prefix.iter().rev().take_while(|byte| **byte != b'\n').count();
    let lines = after(rest, start).split_inclusive(|byte| *byte == b'\n');
    let length: usize = lines.take_while(|line| indent(line) > column).map(<[u8]>::len).sum();
    let body = rest.get(start..start + length)?;
    Some(start + indent(body)..start + body.trim_ascii_end().len().max(indent(body)))
}

/// A quote, with the backslashes that it has gained from being inside other strings.
fn opening_quote(text: &[u8]) -> Option<&[u8]> {
    let escapes = text.iter().take(8).take_while(|byte| **byte == b'\\').count();
    text.get(..=escapes).filter(|quote| matches!(quote.last(), Some(b'"' | b'\'')))
}

/// The value at the front of `rest`, without its quotes.
fn value_range(rest: &[u8], syntax: Syntax) -> Range<usize> {
    let Some(quote) = opening_quote(rest) else { return 0..bare_length(rest, syntax) };
    let inside = after(rest, quote.len());
    // In `"args": "--token=", …` the quote closes the string around the name.
    let closes_outer =
        !syntax.has_quoted_name && [&b",\""[..], b", ", b"}", b"]"].iter().any(|next| inside.starts_with(next));
    quote.len()..quote.len() + if closes_outer { 0 } else { quoted_length(inside, quote) }
}

fn quoted_length(inside: &[u8], quote: &[u8]) -> usize {
    let level = quote.len().saturating_sub(1);
    let mut escapes = 0;
    let mut bytes = inside.iter().enumerate().peekable();
    while let Some((index, byte)) = bytes.next() {
        let is_closing = Some(byte) == quote.last() && (escapes < level || escapes % (2 * level + 2) == level);
        // YAML doubles a single quote to escape it.
        let is_doubled = is_closing && *byte == b'\'' && bytes.next_if(|(_, next)| **next == b'\'').is_some();
        if is_closing && !is_doubled {
            return index - escapes.min(level);
        }
        if matches!(byte, b'\r' | b'\n') {
            return index;
        }
        escapes = if *byte == b'\\' { escapes + 1 } else { 0 };
    }
    inside.len()
}

fn bare_length(rest: &[u8], syntax: Syntax) -> usize {
    let is_end = |index: &usize| match after(rest, *index) {
        [b'\r' | b'\n', ..] => true,
        [b' ' | b'\t', ..] => !syntax.allows_spaces,
        [b'\\', b'n' | b'r' | b'"' | b'\\', ..] => true,
        [b'"' | b'\'', next, ..] => !next.is_ascii_alphanumeric(),
        [byte, ..] => matches!(byte, b'"' | b'\'') || Some(*byte) == syntax.delimiter,
        [] => true,
    };
    let value = rest.get(..(0..rest.len()).find(is_end).unwrap_or(rest.len())).unwrap_or_default();
    // Punctuation at the end belongs to what is around the value, unless the value itself opened it.
    let has_bracket = value.iter().any(|byte| b"{[(".contains(byte));
    let is_outer = |byte: &&u8| b",; \t".contains(byte) || (!has_bracket && b")]}".contains(byte));
    value.len() - value.iter().rev().take_while(is_outer).count()
}
