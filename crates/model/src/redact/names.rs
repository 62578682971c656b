//! Decides which names mark a secret, and which values are never secret.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::pattern;

/// The endings of secret names. `tokenFile`, `secretName` and `token-id` do not match.
pub const ENDING: &str = "(?:password|passwd|passphrase|pass|pwd|secret|token|key|psk|auth|authorization|credentials?)\
                          (?:[-_]?(?:data|value|b64|base64))?";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SecretKind {
    Password,
    Secret,
    /// `key` also names taints, labels and cache entries, so the value decides.
    SecretIfRandom,
}

const SECRET_KEYS: [&str; 22] = [
    "api",
    "access",
    "secret",
    "private",
    "account",
    "client",
    "certificate",
    "encryption",
    "shared",
    "preshared",
    "signing",
    "auth",
    "license",
    "master",
    "app",
    "application",
    "subscription",
    "storage",
    "tls",
    "session",
    "activation",
    "admin",
];

pub fn secret_kind(name: &str) -> Option<SecretKind> {
    static PARTS: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("(?i){ENDING}$")));
    let (stem, ending) = name.split_at_checked(PARTS.find(name.as_bytes())?.start())?;
    let is_own_word = stem.ends_with(['-', '_', '.']) || ending.starts_with(char::is_uppercase) && !stem.is_empty();
    let is_variable = stem.ends_with('_') && !name.contains(char::is_lowercase);
    let stem = stem.trim_end_matches(['-', '_', '.']).to_ascii_lowercase();
    let ending = ending.to_ascii_lowercase();
    let is = |word| ending.starts_with(word);
    let follows = |words: &[&str]| words.iter().any(|word| stem.ends_with(word));
    // NOPASSWD in sudoers and the shell's OLDPWD are not secrets.
    if matches!(stem.as_str(), "no" | "old") && (is("passwd") || is("pwd")) {
        None
    } else if is("passw") || is("passphrase") {
        Some(SecretKind::Password)
    } else if is("pass") || is("pwd") {
        is_own_word.then_some(SecretKind::Password)
    } else if is("key") && follows(&["public", "pub", "host", "gpg", "topology"]) {
        None
    } else if is("key") && (is_variable || follows(&SECRET_KEYS)) {
        Some(SecretKind::Secret)
    } else if is("key") || is("authorization") {
        Some(SecretKind::SecretIfRandom)
    } else {
        Some(SecretKind::Secret)
    }
}

impl SecretKind {
    pub fn should_redact(self, value: &[u8]) -> bool {
        !is_harmless(value, self) && (self != Self::SecretIfRandom || is_random(value))
    }
}

fn is_harmless(value: &[u8], secret_kind: SecretKind) -> bool {
    static NO_VALUE: LazyLock<Regex> = LazyLock::new(|| {
        let setting = r"(?i:true|false|yes|no|null|nil|none)|\*+|\{\}|\[\]|";
        let hidden = r"(?:[a-z0-9]{6}\.|K10[0-9a-f]{64}::[\w.:-]*)?REDACTED";
        let reference = r"\$[A-Z_]+|\$\{\w+\}|\$\(.*|\{\{.*|<[a-zA-Z][a-zA-Z -]*>|<set to .*";
        let path = r"(?:/(?:etc|var|run|usr|opt|home|root|srv|tmp|mnt|dev)|~|\.\.?)/[\w./@:-]*";
        pattern(&format!("^(?:{setting}|{hidden}|{reference}|{path})$"))
    });
    static FILE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(?:[\w./-]+\.(?:key|pem|crt|pub|json|conf|ya?ml)|(?:/[a-z][a-z0-9_.-]*){2,})$"));
    NO_VALUE.is_match(value) || (secret_kind != SecretKind::Password && FILE.is_match(value))
}

pub fn is_random(value: &[u8]) -> bool {
    let has = |class: fn(&u8) -> bool| value.iter().any(class);
    let is_one_word = value.iter().all(u8::is_ascii_alphanumeric);
    let is_base64 = value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-".contains(byte))
        && has(u8::is_ascii_uppercase)
        && has(u8::is_ascii_lowercase);
    value.len() >= 16 && (has(u8::is_ascii_digit) || value.ends_with(b"=")) && (is_one_word || is_base64)
}
