//! Removes the escapes, colours and quoting that terminals, JSON and chat programs add to a log line.

use memchr::{memchr, memchr2, memmem};

#[derive(Default)]
pub struct Cleaner {
    message: Vec<u8>,
    unescaped: Vec<u8>,
    plain: Vec<u8>,
}

impl Cleaner {
    /// Emits each non-blank line of `raw`. There are several if `raw` contains escaped line breaks.
    pub fn clean(&mut self, raw: &[u8], emit: &mut impl FnMut(&[u8])) {
        let mut text = journal_message(raw, &mut self.message).unwrap_or(raw);
        if memchr(b'\\', text).is_some() {
            unescape(text, &mut self.unescaped);
            text = &self.unescaped;
        }
        let mut emit_line = |line: &[u8]| {
            let margin = line.iter().take_while(|byte| matches!(byte, b' ' | b'>')).count();
            let line = line.split_at(margin).1.trim_ascii_end();
            if !line.is_empty() {
                emit(line);
            }
        };
        // A fold has no early exit, so it is vectorised.
        if text.iter().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~')) {
            return emit_line(text);
        }
        make_plain(text, &mut self.plain);
        self.plain.split(|&byte| byte == b'\n').for_each(emit_line);
    }
}

/// The MESSAGE of a line of `journalctl -o json`, still escaped. The other fields would only mislead.
fn journal_message<'a>(line: &'a [u8], bytes: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    const KEY: &[u8] = b"\"MESSAGE\"";
    if !matches!(line, [b'{', ..] | [0x1e, b'{', ..]) {
        return None;
    }
    let after_key = line.get(memmem::find(line, KEY)? + KEY.len()..)?;
    match after_key.trim_ascii_start().strip_prefix(b":")?.trim_ascii_start() {
        [b'"', text @ ..] => {
            let mut end = 0;
            while let Some(found) = text.get(end..).and_then(|rest| memchr2(b'"', b'\\', rest)) {
                end += found;
                if text.get(end) == Some(&b'"') {
                    return text.get(..end);
                }
                end += 2;
            }
            Some(text)
        }
        [b'[', list @ ..] => {
            let list = list.split(|&byte| byte == b']').next()?;
            bytes.clear();
            for number in str::from_utf8(list).ok()?.split(',') {
                bytes.push(number.trim().parse().ok()?);
            }
            Some(bytes)
        }
        _ => None,
    }
}

/// Errors are often quoted several times over, so a run of backslashes counts as one.
fn unescape(mut text: &[u8], out: &mut Vec<u8>) {
    out.clear();
    while let Some(at) = memchr(b'\\', text) {
        let (before, escape) = text.split_at(at);
        out.extend_from_slice(before);
        let escape = escape.split_at(escape.iter().take_while(|&&byte| byte == b'\\').count()).1;
        let (character, rest) = escaped_character(escape).unwrap_or(('\\', escape));
        out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        text = rest;
    }
    out.extend_from_slice(text);
}

fn escaped_character(escape: &[u8]) -> Option<(char, &[u8])> {
    match escape {
        [b'n' | b'r', rest @ ..] => Some(('\n', rest)),
        [b't', rest @ ..] => Some((' ', rest)),
        [quoted @ (b'"' | b'\'' | b'/'), rest @ ..] => Some((char::from(*quoted), rest)),
        [b'x', b'1', b'b', rest @ ..] | [b'0', b'3', b'3', rest @ ..] => Some(('\x1b', rest)),
        [b'u', rest @ ..] => {
            let (digits, rest) = rest.split_at_checked(4)?;
            Some((char::from_u32(u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?)?, rest))
        }
        _ => None,
    }
}

/// Drops escape sequences, invisible characters and invalid UTF-8, and straightens typography.
fn make_plain(text: &[u8], out: &mut Vec<u8>) {
    out.clear();
    let mut characters = text.utf8_chunks().flat_map(|chunk| chunk.valid().chars());
    while let Some(character) = characters.next() {
        match character {
            '\n' | '\r' => out.push(b'\n'),
            '!'..='~' => out.push(character as u8),
            '\x1b' | '␛' => skip_escape_sequence(&mut characters),
            '‘' | '’' | '‚' => out.push(b'\''),
            '“' | '”' | '„' => out.push(b'"'),
            '\u{2010}'..='\u{2012}' | '\u{2212}' => out.push(b'-'),
            '–' | '—' => out.extend_from_slice(b"--"),
            '…' => out.extend_from_slice(b"..."),
            // Terraform and others draw a box around their errors.
            _ if character.is_whitespace() || character == '│' => {
                if out.last() != Some(&b' ') {
                    out.push(b' ');
                }
            }
            '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' => {}
            '\u{2060}'..='\u{2069}' | '\u{feff}' => {}
            _ if character.is_control() => {}
            _ => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
}

fn skip_escape_sequence(characters: &mut impl Iterator<Item = char>) {
    match characters.next() {
        Some('[') => characters.take(64).find(|last| ('@'..='~').contains(last)),
        Some(']') => characters.take(512).find(|last| matches!(last, '\x07' | '\\')),
        Some('(' | ')') => characters.next(),
        _ => None,
    };
}
