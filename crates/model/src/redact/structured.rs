//! Redacts secrets in JSON, where a value is named by its key, by a `name` field or by the flag before it.

use serde_json::{Map, Value};

use super::names::{SecretKind, secret_kind};
use super::{MAX_NESTING, PLACEHOLDER, encoded, into_string, nested_text};

/// None when the text is not JSON.
pub fn document(text: &str, nesting: usize) -> Option<String> {
    let body = text.trim_start_matches('\u{feff}').trim();
    if nesting >= MAX_NESTING || !body.starts_with(['{', '[', '"']) {
        return None;
    }
    let mut value = serde_json::from_str(body).ok()?;
    if !redact(&mut value, nesting + 1) {
        return Some(text.to_owned());
    }
    let clean = if body.contains('\n') { format!("{value:#}") } else { value.to_string() };
    Some(text.replacen(body, &clean, 1))
}

/// Returns whether anything was changed.
pub fn redact(value: &mut Value, nesting: usize) -> bool {
    match value {
        Value::String(text) => {
            let clean = nested_text(text, nesting);
            replace(text, clean)
        }
        Value::Array(items) => array(items, nesting),
        Value::Object(fields) => object(fields, nesting),
        _ => false,
    }
}

fn replace(text: &mut String, clean: String) -> bool {
    let is_changed = *text != clean;
    *text = clean;
    is_changed
}

fn array(items: &mut Vec<Value>, nesting: usize) -> bool {
    // The journal writes a message that has colour codes or invalid UTF-8 as a list of bytes.
    if let Some(bytes) = items.iter().map(|item| item.as_u64()?.try_into().ok()).collect::<Option<Vec<u8>>>() {
        let mut text = into_string(bytes);
        let clean = nested_text(&text, nesting);
        let is_changed = replace(&mut text, clean);
        if is_changed {
            *items = text.bytes().map(Value::from).collect();
        }
        return is_changed;
    }
    let mut is_changed = key_over_lines(items);
    let mut flag = None;
    for item in items {
        is_changed |= redact(item, nesting);
        let is_flag = item.as_str().is_some_and(|word| word.starts_with('-') && !word.contains(' '));
        is_changed |= flag.filter(|_| !is_flag).is_some_and(|secret_kind| hide(item, secret_kind));
        flag = item.as_str().filter(|word| is_flag && !word.contains('=')).and_then(secret_kind);
    }
    is_changed
}

/// A private key in a list of lines.
fn key_over_lines(items: &mut Vec<Value>) -> bool {
    let one_line = |item| Value::as_str(item).filter(|line| !line.contains('\n'));
    let Some(mut text) = items.iter().map(one_line).collect::<Option<Vec<_>>>().map(|lines| lines.join("\n")) else {
        return false;
    };
    let clean = into_string(encoded::private_keys(text.as_bytes()));
    let is_changed = replace(&mut text, clean);
    if is_changed {
        *items = text.split('\n').map(Value::from).collect();
    }
    is_changed
}

fn object(fields: &mut Map<String, Value>, nesting: usize) -> bool {
    let text_of = |key| fields.get(key).and_then(Value::as_str);
    let variable = text_of("name").or(text_of("Name")).and_then(secret_kind);
    // The items of a list of Secrets have no kind.
    let is_secret =
        text_of("kind").map_or(text_of("type").is_some() && fields.contains_key("metadata"), |kind| kind == "Secret");
    let mut is_changed = false;
    for (mut key, mut value) in std::mem::take(fields) {
        is_changed |= redact(&mut value, nesting);
        let named = if key.eq_ignore_ascii_case("value") { variable } else { secret_kind(&key) };
        is_changed |= named.is_some_and(|secret_kind| hide(&mut value, secret_kind));
        if let Some(entries) = value.as_object_mut().filter(|_| is_secret && (key == "data" || key == "stringData")) {
            for (_, entry) in entries.iter_mut().filter(|(name, _)| !is_public_entry(name)) {
                is_changed |= hide(entry, SecretKind::Password);
            }
        }
        let clean = nested_text(&key, nesting);
        is_changed |= replace(&mut key, clean);
        fields.insert(key, value);
    }
    is_changed
}

/// The entries of a Secret that diagnosis needs: certificates, and the public parts of a bootstrap token.
fn is_public_entry(name: &str) -> bool {
    matches!(name, "token-id" | "expiration" | "description" | "auth-extra-groups" | "namespace")
        || name.starts_with("usage-bootstrap-")
        || name.ends_with(".crt")
}

/// An object under a secret's name is a reference or a setting, and its own keys decide.
fn hide(value: &mut Value, secret_kind: SecretKind) -> bool {
    let is_secret = match value {
        Value::String(text) => secret_kind.should_redact(text.as_bytes()),
        Value::Number(_) => secret_kind == SecretKind::Password,
        Value::Array(items) => {
            return items.iter_mut().fold(false, |is_changed, item| hide(item, secret_kind) | is_changed);
        }
        _ => false,
    };
    if is_secret {
        *value = PLACEHOLDER.into();
    }
    is_secret
}
