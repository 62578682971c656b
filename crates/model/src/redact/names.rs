//! Which names hold secrets, and which values are none whatever their name.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::pattern;

/// How the name of a secret ends. `tokenFile`, `secretName` and `token-id` end otherwise.
pub const ENDING: &str = "(?:password|passwd|passphrase|pass|pwd|secret|token|key|psk|auth|authorization|credentials?)\
                          (?:[-_]?(?:data|value|b64|base64))?";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holds {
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

pub fn holds(name: &str) -> Option<Holds> {
    static PARTS: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("(?i){ENDING}$")));
    let (stem, ending) = name.split_at_checked(PARTS.find(name.as_bytes())?.start())?;
    let is_own_word = stem.ends_with(['-', '_', '.']) || ending.starts_with(char::is_uppercase) && !stem.is_empty();
    let is_variable = stem.ends_with('_') && !name.contains(char::is_lowercase);
    let (stem, ending) = (stem.trim_end_matches(['-', '_', '.']).to_ascii_lowercase(), ending.to_ascii_lowercase());
    let is = |word| ending.starts_with(word);
    let follows = |words: &[&str]| words.iter().any(|word| stem.ends_with(word));
    match () {
        // sudoers' NOPASSWD, and the shell's OLDPWD.
        () if matches!(stem.as_str(), "no" | "old") && (is("passwd") || is("pwd")) => None,
        () if is("passw") || is("passphrase") => Some(Holds::Password),
        () if is("pass") || is("pwd") => is_own_word.then_some(Holds::Password),
        () if is("key") && follows(&["public", "pub", "host", "gpg", "topology"]) => None,
        () if is("key") && (is_variable || follows(&SECRET_KEYS)) => Some(Holds::Secret),
        () if is("key") || is("authorization") => Some(Holds::SecretIfRandom),
        () => Some(Holds::Secret),
    }
}

impl Holds {
    pub fn hides(self, value: &[u8]) -> bool {
        !is_harmless(value, self) && (self != Self::SecretIfRandom || is_random(value))
    }
}

fn is_harmless(value: &[u8], holds: Holds) -> bool {
    static NO_VALUE: LazyLock<Regex> = LazyLock::new(|| {
        let setting = r"(?i:true|false|yes|no|null|nil|none)|\*+|\{\}|\[\]|";
        let hidden = r"(?:[a-z0-9]{6}\.|K10[0-9a-f]{64}::[\w.:-]*)?REDACTED";
        let reference = r"\$[A-Z_]+|\$\{\w+\}|\$\(.*|\{\{.*|<[a-zA-Z][a-zA-Z -]*>|<set to .*";
        let path = r"(?:/(?:etc|var|run|usr|opt|home|root|srv|tmp|mnt|dev)|~|\.\.?)/[\w./@:-]*";
        pattern(&format!("^(?:{setting}|{hidden}|{reference}|{path})$"))
    });
    static FILE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(?:[\w./-]+\.(?:key|pem|crt|pub|json|conf|ya?ml)|(?:/[a-z][a-z0-9_.-]*){2,})$"));
    NO_VALUE.is_match(value) || (holds != Holds::Password && FILE.is_match(value))
}

pub fn is_random(value: &[u8]) -> bool {
    let has = |class: fn(&u8) -> bool| value.iter().any(class);
    let is_one_word = value.iter().all(u8::is_ascii_alphanumeric);
    let is_base64 = value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-".contains(byte))
        && has(u8::is_ascii_uppercase)
        && has(u8::is_ascii_lowercase);
    value.len() >= 16 && (has(u8::is_ascii_digit) || value.ends_with(b"=")) && (is_one_word || is_base64)
}
