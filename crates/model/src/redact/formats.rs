//! Redacts secrets that have a recognisable format, whatever their name.

use std::sync::LazyLock;

use regex::bytes::{Match, Regex};

use super::{Redactor, after, before, pattern};

/// Given the whole text and the candidate, says whether it is a secret.
type Check = fn(&[u8], Match) -> bool;

/// The start of a word, also after a line break that JSON has escaped.
const START: &str = r"(?:\\[nrt]|\b)";

/// Each pattern's one group is the secret. `<` at the front stands for [`START`].
const SECRET_FORMATS: &[(&str, Check)] = &[
    // k3s and RKE2, whose first part is the CA's hash.
    (r#"K10[0-9a-f]{64}::(?:[\w-]+:|[a-z0-9]{6}\.)?([^\s"'\\]+)"#, always),
    (r"<[a-z0-9]{6}\.([a-z0-9]{16})\b", is_bootstrap_token),
    // Rancher's API and registration tokens.
    (r"<([a-z0-9]{54})(?:\b|_)", |_, found| !found.as_bytes().iter().all(u8::is_ascii_hexdigit)),
    (r"<(eyJ[\w-]{8,}\.[\w-]{4,}(?:\.[\w-]*[\w-]){0,3})", always),
    (r#"(?i)authorization[\\"']*[:=][ \t\\"'\[]*(?:bearer|basic|token|negotiate|ntlm) +([\w.~+/=:-]+)"#, is_not_prose),
    (r"(?i)<(?:bearer|basic) +([\w.~+/-]{12,}=*)", |_, found| is_not_a_word(found.as_bytes())),
    (r#"(?i)<cookie: +([\w.-]+=[^\r\n"'\\]+)"#, always),
    // kubeadm prints this key on the line after its notice.
    (r"(?is)certificate key:.{0,160}?(?:\\n|\s)([0-9a-f]{64}|REDACTED)\b", always),
    (r#"://[^\s"/:\[]{0,128}:([^\s"@]{1,256}(?:@[^\s"/,@]{0,64}){0,4})@"#, is_url_password),
    (r"://([\w-]{24,})@", always),
    // Package and Git servers take a token as the user's name, with no password.
    (r"(?i)https?://([\w.%~+=-]{1,256}):?@", is_whole_login),
    (r#",pass=([^\s,"'\\]+)"#, always),
    (r#"(?:^|[\s="'(,])[\w.%\\-]{1,64}:([^\s"@/][^\s"@]{0,127}(?:@[^\s"/,@]{0,64}){0,4})@[\w\[]"#, is_proxy_password),
    (
        r#"<(?:curl|wget|ctr|crictl)\b[^\n]{0,200}? (?:-[uU]|--(?:proxy-)?user|--creds)[ =]['"]?[\w.@-]+:([^\s"'\\]+)"#,
        always,
    ),
    (r#"<sshpass +-p *('[^'\n]+'|"[^"\n]+"|[^\s"'\\]+)"#, always),
    // The queries of signed URLs: Azure, AWS, Google Cloud and CloudFront.
    (
        r#"(?i)(?:[?&;]|\\u0026|%26)(?:sig|signature|hmac|policy|key-pair-id|awsaccesskeyid|googleaccessid|x-(?:amz|goog)-(?:signature|credential|security-token))(?:=|%3D)([\w%.~+/=@-]+)"#,
        always,
    ),
    (r"<((?:AKIA|ASIA)[A-Z0-9]{16})\b", always),
    (r"<(AIza[\w-]{35}|ya29\.[\w.-]{20,}|[\w.~-]{3}\dQ~[\w.~-]{31,34})", always),
    (r"<((?:gh[pousr]_|github_pat_|glpat-|dckr_pat_|dop_v1_|hvs\.|xox[abprs]-|tskey-)[\w-]{20,})", always),
];

static COMPILED: LazyLock<Vec<(Regex, Check)>> = LazyLock::new(|| {
    SECRET_FORMATS.iter().map(|(source, check)| (pattern(&source.replacen('<', START, 1)), *check)).collect()
});

pub fn redact(mut text: Vec<u8>) -> Vec<u8> {
    for (format, is_secret) in COMPILED.iter() {
        if !format.is_match(&text) {
            continue;
        }
        let mut redactor = Redactor::new(&text);
        let mut from = 0;
        while let Some(found) = format.captures_at(&text, from).and_then(|groups| groups.get(1)) {
            if is_secret(&text, found) {
                redactor.hide(found.range());
                from = found.end();
            } else {
                // What was taken for a password may hold the next URL. Those patterns are bounded, so this stays linear.
                from = found.start();
            }
        }
        text = redactor.finish();
    }
    text
}

fn always(_: &[u8], _: Match) -> bool {
    true
}

fn is_not_prose(_: &[u8], found: Match) -> bool {
    !matches!(found.as_bytes(), b"token" | b"auth" | b"authentication" | b"is" | b"realm=")
}

fn is_not_a_word(word: &[u8]) -> bool {
    after(word, 1).iter().any(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase() || *byte == b'=')
}

fn mentions(text: &[u8], word: &[u8]) -> bool {
    text.windows(word.len()).any(|window| window.eq_ignore_ascii_case(word))
}

/// `worker.internalservices` has a token's form too.
fn is_bootstrap_token(text: &[u8], secret: Match) -> bool {
    let prefix = before(text, secret.start().saturating_sub("abcdef.".len()), 24);
    let name_goes_on = match after(text, secret.end()) {
        [b'.' | b'-', next, ..] => next.is_ascii_alphanumeric(),
        [b':', next, ..] => next.is_ascii_digit(),
        _ => false,
    };
    if name_goes_on || [&b"."[..], b"//", b"@", b"lookup "].iter().any(|sign| prefix.ends_with(sign)) {
        return false;
    }
    let vowels = secret.as_bytes().iter().filter(|byte| b"aeiou".contains(byte)).count();
    let is_random = vowels < 4 || secret.as_bytes().iter().any(u8::is_ascii_digit);
    mentions(prefix, b"token") || (is_random && !prefix.ends_with(b"-"))
}

/// In `https://registry:5000/image@sha256:…` the colon starts a port.
fn is_url_password(_: &[u8], password: Match) -> bool {
    let digits = password.as_bytes().iter().take_while(|byte| byte.is_ascii_digit()).count();
    !((1..=5).contains(&digits) && matches!(password.as_bytes().get(digits), Some(b'/' | b',')))
}

/// In `http://ops@corp.test:password@proxy` the first `@` is part of the user's name.
fn is_whole_login(text: &[u8], user: Match) -> bool {
    let rest = after(text, user.end()).iter().take(512).take_while(|byte| !b"/,\" \r\n".contains(byte));
    rest.filter(|byte| **byte == b'@').count() == 1
}

/// With no scheme, `image:tag@sha256:…`, `system:node:a@cluster` and `Unit:getty@tty1.service` look the same.
fn is_proxy_password(text: &[u8], password: Match) -> bool {
    static HOST: LazyLock<Regex> = LazyLock::new(|| pattern(r"^@(?:\[[0-9a-fA-F:]+\]|[\w.-]+)(?::\d{1,5}\b)?"));
    let prefix = before(text, password.start(), 96);
    let host = HOST.find(after(text, password.end())).map(|host| host.as_bytes()).unwrap_or_default();
    let is_something_else = [&b"system:"[..], b"mailto:"].iter().any(|name| prefix.ends_with(name))
        || [&b"@sha256"[..], b"@sha512"].iter().any(|name| host.starts_with(name))
        || [&b".service"[..], b".socket", b".slice", b".timer"].iter().any(|unit| host.ends_with(unit));
    let is_address = host.contains(&b':')
        || host.contains(&b'.')
        || mentions(prefix, b"proxy")
        || mentions(host, b"proxy")
        || after(text, password.end()).starts_with(b"@tcp(");
    is_address && !is_something_else && is_url_password(text, password)
}
