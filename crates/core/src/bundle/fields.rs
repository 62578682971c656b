//! Picks listed fields out of JSON.

use serde_json::Value;

/// A dotted path, and the names of the fields to keep there. A name may be a dotted path too. Lists on the way are
/// looked into, and a listed field is kept whole.
pub type Fields<'a> = [(&'a str, &'a str)];

pub fn select(value: &Value, fields: &Fields) -> Value {
    let paths = fields.iter().flat_map(|(parent, names)| {
        let parent = parent.split('.').filter(|step| !step.is_empty());
        names.split_ascii_whitespace().map(move |name| parent.clone().chain(name.split('.')).collect::<Vec<_>>())
    });
    let paths: Vec<Vec<&str>> = paths.collect();
    select_paths(value, &paths.iter().map(Vec::as_slice).collect::<Vec<_>>()).unwrap_or_default()
}

fn select_paths(value: &Value, paths: &[&[&str]]) -> Option<Value> {
    if paths.iter().any(|path| path.is_empty()) {
        return Some(value.clone());
    }
    match value {
        _ if paths.is_empty() => None,
        Value::Array(items) => Some(items.iter().filter_map(|item| select_paths(item, paths)).collect()),
        Value::Object(fields) => {
            let kept = fields.iter().filter_map(|(name, field)| {
                let below: Vec<&[&str]> = paths.iter().filter_map(|path| path.strip_prefix(&[name.as_str()])).collect();
                Some((name.clone(), select_paths(field, &below)?))
            });
            Some(Value::Object(kept.collect()))
        }
        _ => None,
    }
}
