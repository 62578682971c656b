//! Prepares a cleaned line for a report: masks secrets and limits the length.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::index;

const MAX_BYTES: usize = 500;

/// In each alternative, the capture groups are kept and the rest is the secret.
static SECRET: LazyLock<Option<Regex>> = LazyLock::new(|| {
    index::compile(concat!(
        r"(\b[a-z0-9]{6}\.)[a-z0-9]{16}\b",
        r"|(\bK10[0-9a-f]{8,}::)[^\s\x22']+",
        r"|(://)[^\s/\x22]+(@)",
        r"|([?&][\w-]*(?:sig|signature|token|credential|key|keyid|secret|password|policy)=)[^\s&\x22']+",
        r"|(\b(?:Bearer|Authorization\x22?: \x22?Basic) )[\w.~+/=-]{12,}",
        r"|(\beyJ)[\w-]{8,}\.[\w.-]+",
        r"|(--[\w-]*(?:token|password|secret|certificate-key)[= ]+[\x22']?)[^\s\x22']+",
        r"|((?:token|passw(?:or)?d|_pass|secret|secret_?access_?key|certificate_?key|key-data)(?:=|[\x22']: ?))",
        r"(?:\x22[^\x22]*\x22|'[^']*'|[^\s,]+)",
        r"|((?:token|secret|certificate_?key|key-data): )[\w.+/=-]{16,}",
        r"|(\bpassword: )\S+$",
        r"|(/v3/import/)\w+",
        r"|(PRIVATE KEY-----)[\w\s+/=]+",
    ))
});

pub fn masked(line: &[u8]) -> String {
    let Some(secret) = SECRET.as_ref() else { return String::new() };
    let masked = secret.replace_all(line, |found: &regex::bytes::Captures| {
        let mut kept = found.iter().skip(1).flatten().map(|group| group.as_bytes());
        [kept.next().unwrap_or_default(), b"***", kept.next().unwrap_or_default()].concat()
    });
    String::from_utf8_lossy(&masked).into_owned()
}

/// The line, or as much of it as fits around the byte at `focus`.
pub fn around(line: &[u8], focus: usize) -> String {
    // Masking comes first: a cut could leave half a secret that no longer looks like one.
    let text = masked(line);
    let end = text.floor_char_boundary(focus.saturating_add(MAX_BYTES / 4).max(MAX_BYTES));
    let start = text.ceil_char_boundary(end.saturating_sub(MAX_BYTES));
    let before = if start > 0 { "…" } else { "" };
    let after = if end < text.len() { "…" } else { "" };
    format!("{before}{}{after}", text.get(start..end).unwrap_or_default())
}
