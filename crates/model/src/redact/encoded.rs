//! Secrets in base64: PEM private keys, and encoded files that hold a secret.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use regex::bytes::Regex;

use super::{MAX_NESTING, Redactor, after, before, nested_text, pattern};

/// Room for a large key with a journal's JSON around each of its lines.
const MAX_KEY_BYTES: usize = 128 << 10;

static KEY_START: LazyLock<Regex> = LazyLock::new(|| pattern("-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"));
static BOUNDARY: LazyLock<Regex> = LazyLock::new(|| pattern("-----(?:BEGIN|END) "));
static ESCAPE_OR_RUN: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\\+(?:u[0-9a-fA-F]{4}|[bfnrt])|(?:[A-Za-z0-9+/=]|\\+/)+"));
static BLOB: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?mR)[A-Za-z0-9+/]{40,}(?:\r?\n[ \t]*[A-Za-z0-9+/]{40,})*(?:\r?\n[ \t]*[A-Za-z0-9+/]+=*$)?=*")
});

/// Hides a key line by line, so that the time stamps or JSON around its lines stay as they are.
pub fn private_keys(text: &[u8]) -> Vec<u8> {
    let mut redactor = Redactor::new(text);
    for header in KEY_START.find_iter(text) {
        let rest = after(text, header.end());
        let rest = rest.get(..MAX_KEY_BYTES).unwrap_or(rest);
        let body = BOUNDARY.find(rest).and_then(|boundary| rest.get(..boundary.start())).unwrap_or(rest);
        let is_bare = body.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=\\ \t\r\n".contains(byte))
            && after(rest, body.len()).starts_with(b"-----END");
        for run in ESCAPE_OR_RUN.find_iter(body) {
            let is_escape = run.as_bytes().starts_with(b"\\") && !run.as_bytes().contains(&b'/');
            if !is_escape && (is_bare || looks_like_key_line(run.as_bytes())) {
                redactor.hide(header.end() + run.start()..header.end() + run.end());
            }
        }
    }
    redactor.finish()
}

fn looks_like_key_line(run: &[u8]) -> bool {
    let has = |class: fn(&u8) -> bool| run.iter().any(class);
    let is_dense = run.len() >= 40 || (run.len() >= 16 && (has(u8::is_ascii_digit) || run.ends_with(b"=")));
    is_dense && has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase)
}

/// Redacts a blob whose decoded text contains a secret. So an encoded key is removed, and a certificate is kept.
pub fn base64(text: &[u8], nesting: usize) -> Vec<u8> {
    let mut redactor = Redactor::new(text);
    for blob in BLOB.find_iter(text).filter(|_| nesting < MAX_NESTING) {
        let escape = usize::from(before(text, blob.start(), 1) == b"\\");
        let mut digits = after(blob.as_bytes(), escape).to_vec();
        digits.retain(|byte| !byte.is_ascii_whitespace() && *byte != b'=');
        digits.truncate(digits.len() / 4 * 4);
        let decoded = STANDARD_NO_PAD.decode(digits).unwrap_or_default();
        let inner = decoded.utf8_chunks().next().map(|chunk| chunk.valid()).unwrap_or_default();
        if inner.len() >= 24 && nested_text(inner, nesting + 1) != inner {
            redactor.hide(blob.start() + escape..blob.end());
        }
    }
    redactor.finish()
}
