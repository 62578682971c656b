//! The one place that reads and writes YAML.

use serde::Serialize;
use serde_json::Value;
pub use serde_saphyr::{DoubleQuoted, FlowMap, LitStr};

use crate::redact;

/// While it keeps comments, the parser refuses a run of more than 32 of them in some places.
fn options() -> serde_saphyr::Options {
    serde_saphyr::options! { emit_comments: false }
}

/// `Null` for text that is not YAML, so that a caller can index into it either way.
pub fn parse(text: &str) -> Value {
    strictly(text).unwrap_or(Value::Null)
}

/// A scalar, spelled as a flag would have it.
pub fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or_else(|| (!value.is_null()).then(|| value.to_string()))
}

/// Each object in a file of several documents, with the items of a `List` in its place.
pub fn objects(text: &str) -> Result<Vec<Value>, String> {
    let documents: Vec<Value> =
        serde_saphyr::from_multiple_with_options(text.trim_start_matches('\u{feff}'), options())
            .map_err(error_message)?;
    let unlisted = documents.into_iter().filter(|document| !document.is_null()).flat_map(|document| {
        let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        document["items"].as_array().filter(|_| is_list).cloned().unwrap_or_else(|| vec![document])
    });
    let checked = unlisted.zip(1..).map(|(object, number)| {
        let is_whole = object["apiVersion"].is_string() && object["kind"].is_string();
        is_whole.then_some(object).ok_or(format!("its object {number} has no apiVersion and kind"))
    });
    let objects = checked.collect::<Result<Vec<_>, _>>()?;
    if objects.is_empty() { Err("it is empty".to_owned()) } else { Ok(objects) }
}

pub fn strictly(text: &str) -> Result<Value, String> {
    serde_saphyr::from_str_with_options(text.trim_start_matches('\u{feff}'), options()).map_err(error_message)
}

/// The parser goes on to quote the file, which may hold a secret.
fn error_message(error: serde_saphyr::Error) -> String {
    redact::text(error.to_string().lines().next().unwrap_or_default())
}

/// For a document of a fixed shape. Each string stays on one line, unless it is a [`LitStr`].
#[expect(clippy::expect_used, reason = "structs of strings and lists can always be written to a String")]
pub fn write(document: &impl Serialize) -> String {
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(document, options).expect("a document that YAML can hold")
}

/// Puts `over` on top of `base`, map by map.
pub fn merge(base: &mut Value, over: &Value) {
    match (base.as_object_mut(), over.as_object()) {
        (Some(base), Some(over)) => {
            over.iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        _ if over.is_null() => {}
        _ => base.clone_from(over),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_runs_of_comments_change_nothing() {
        let text =
            "#\nkind: A # a\n#\napiVersion:\n#\n  v1\nlist:\n#\n-\n#\n  - 1\n#\nempty:\n#\nflow: [\n#\n  2]\n#\n";
        let plain = strictly(&text.replace("#\n", "")).unwrap();
        let commented = text.replace("#\n", &"# note\n".repeat(200));
        assert_eq!(parse(&commented), plain);
        assert_eq!(objects(&commented), Ok(vec![plain]));
    }
}
