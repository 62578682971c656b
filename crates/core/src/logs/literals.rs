//! Finds the literal words that every match of a regex contains. A full regex parser would slow the start-up.

use std::iter::Peekable;
use std::str::Bytes;

/// Text this long is rare enough that a set of longer words would gain nothing.
const LONG_ENOUGH: usize = 10;

type Words = Vec<Vec<u8>>;

/// Every match contains at least one of the returned words, ignoring case.
pub fn required(regex: &str) -> Words {
    alternatives(&mut regex.bytes().peekable())
}

/// Reads to the end of the group. Each alternative gives its best run of plain text, or the words of its best group.
fn alternatives(bytes: &mut Peekable<Bytes>) -> Words {
    let mut found = Words::new();
    let mut best = vec![Vec::new()];
    let mut run = Vec::new();
    loop {
        let byte = bytes.next().unwrap_or(b')');
        let mut group = None;
        let plain = match byte {
            b'\\' => bytes.next().filter(u8::is_ascii_punctuation),
            b'[' => {
                while let Some(member) = bytes.next().filter(|&member| member != b']') {
                    bytes.next_if(|_| member == b'\\');
                }
                None
            }
            b'{' => bytes.find(|&end| end == b'}').and(None),
            b'(' => {
                group = Some(alternatives(bytes));
                None
            }
            b'.' | b'+' | b'?' | b'*' | b'^' | b'$' | b'|' | b')' => None,
            _ => Some(byte),
        };
        let is_optional = matches!(bytes.peek(), Some(b'?' | b'*' | b'{'));
        if !is_optional && let Some(byte) = plain {
            run.push(byte.to_ascii_lowercase());
            continue;
        }
        let ended_run = (!run.is_empty()).then(|| vec![std::mem::take(&mut run)]);
        for words in ended_run.into_iter().chain(group.filter(|_| !is_optional)) {
            if selectivity(&words) >= selectivity(&best) {
                best = words;
            }
        }
        match byte {
            b'|' => found.append(&mut std::mem::replace(&mut best, vec![Vec::new()])),
            b')' => return [found, best].concat(),
            _ => {}
        }
    }
}

fn selectivity(words: &Words) -> (usize, bool, usize) {
    let shortest = words.iter().map(Vec::len).min().unwrap_or_default();
    (shortest.min(LONG_ENOUGH), words.len() == 1, shortest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_only_what_every_match_holds() {
        let found = required(r"Ports?\d+(optional text)?|a\.b[|(\]]longest{0,2}|x (abc\|d+e|other)");
        assert_eq!(found, [&b"port"[..], b"longes", b"abc|d", b"other"].map(Vec::from));
    }
}
