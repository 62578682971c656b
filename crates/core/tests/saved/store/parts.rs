//! Facts as named pieces of plain text, which can be read and compared line by line.
//!
//! A host's sections and files are kept as they are, and everything else is YAML.

use std::collections::{BTreeMap, HashMap};
use std::sync::{LazyLock, Mutex};

use joinctl_model::facts::Facts;
use regex::Regex;
use serde_json::{Value, json};

pub type Parts = BTreeMap<String, String>;

/// Starts the line that names a part.
pub const HEADING: &str = "=== ";
/// Joins the pieces of one long line.
const CONTINUATION: &str = "\n  ... ";
/// The cluster's lists that have a part for each item: the part's first word, the list, and the field that names an item.
const LISTS: [(&str, &str, &str); 3] = [("node", "nodes", "name"), ("csr", "csrs", "name"), ("token", "tokens", "id")];
/// The word in a part's name, and the host's field.
const TEXTS: [(&str, &str); 2] = [("section", "sections"), ("file", "files")];

pub fn parse(text: &str) -> Parts {
    blocks(text).into_iter().map(|(name, body)| (name.to_owned(), body)).collect()
}

pub fn print(parts: &Parts) -> String {
    parts.iter().map(|(name, text)| format!("{HEADING}{name}\n{text}")).collect()
}

/// Each heading, with the lines below it.
pub fn blocks(text: &str) -> Vec<(&str, String)> {
    let mut blocks: Vec<(&str, String)> = Vec::new();
    for line in text.split_inclusive('\n') {
        match (line.strip_prefix(HEADING), blocks.last_mut()) {
            (Some(heading), _) => blocks.push((heading.trim_end(), String::new())),
            (None, Some((_, body))) => body.push_str(line),
            (None, None) => panic!("{line:?} comes before the first heading"),
        }
    }
    blocks
}

/// Splits the JSON of `Facts`.
pub fn from_json(mut facts: Value) -> Parts {
    let mut parts = Parts::new();
    if let Some(host) = facts.pointer_mut("/host/Ok") {
        take_texts("host", host, &mut parts);
    }
    for (word, list, key) in LISTS {
        if let Some(Value::Array(items)) = facts.pointer_mut(&format!("/cluster/Ok/{list}/Ok")) {
            for item in items.drain(..) {
                parts.insert(format!("{word} {}", item[key].as_str().unwrap()), to_yaml(&item));
            }
        }
    }
    for mut pair in std::mem::take(facts["answers"].as_array_mut().unwrap()) {
        let mut name = answer_name(&pair[0]);
        while parts.contains_key(&name) {
            name.push('+');
        }
        if let Some(peer) = pair[1].get_mut("peer") {
            take_texts(&name, peer, &mut parts);
        }
        parts.insert(name, to_yaml(&pair));
    }
    let fields = facts.as_object().unwrap().iter().filter(|(field, _)| *field != "answers");
    parts.extend(fields.map(|(field, value)| (field.clone(), to_yaml(value))));
    parts
}

fn take_texts(owner: &str, host: &mut Value, parts: &mut Parts) {
    // `ip` and `nft` print a whole listing as one line of JSON.
    static ITEM: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"\{"(ifindex|dst|table|chain|rule|set|map)":|"(linkinfo|addr_info)":"#).unwrap());
    for (word, field) in TEXTS {
        for (name, text) in std::mem::take(host[field].as_object_mut().unwrap()) {
            let mut text = format!("{}\n", text.as_str().unwrap());
            if name == "network" || name == "nft_json" {
                text = ITEM.replace_all(&text, format!("{CONTINUATION}$0")).into_owned();
            }
            parts.insert(format!("{owner} {word} {name}"), text);
        }
    }
}

/// Such as `peer cp1`, or `answer walk from host url https://registry.k8s.io/v2/`.
fn answer_name(question: &Value) -> String {
    if let Some(node) = question["peer"]["node"].as_str() {
        return format!("peer {node}");
    }
    if let Some(walk) = question.get("walk") {
        return format!("answer walk from {} to {}", words(&walk["from"]), words(&walk["walk"]["url"]));
    }
    if let Some(inspect) = question.get("inspect") {
        // Its arguments are too long for a name, and a digest keeps two of a kind apart.
        let inspection = &inspect["inspection"];
        let kind = inspection.as_object().and_then(|object| object.keys().next().cloned());
        let digest = joinctl_model::formats::certs::sha256_hex(inspection.to_string().as_bytes());
        return format!(
            "answer {} on {} {digest:.6}",
            kind.unwrap_or_else(|| words(inspection)),
            words(&inspect["on"])
        );
    }
    format!("answer {}", words(question))
}

fn words(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Object(fields) => {
            // A sandbox's name is random.
            let named = fields.iter().filter(|(key, _)| *key != "sandbox");
            named.map(|(key, value)| format!("{key} {}", words(value))).collect::<Vec<_>>().join(" ")
        }
        other => other.to_string(),
    }
}

pub fn to_facts(parts: &Parts) -> Result<Facts, String> {
    serde_json::from_value(to_json(parts)?).map_err(|error| error.to_string())
}

fn to_json(parts: &Parts) -> Result<Value, String> {
    let mut facts = json!({"answers": []});
    for (field, text) in parts.iter().filter(|(name, _)| !name.contains(' ')) {
        facts[field] = from_yaml(field, text)?;
    }
    // The parts are sorted, so a peer comes just before its own sections and files.
    for (name, text) in parts {
        let Some((kind, rest)) = name.split_once(' ') else { continue };
        let misplaced = || format!("the part {name:?} belongs to nothing");
        match (kind, rest.split_once(' ')) {
            ("host", _) => put_text(facts.pointer_mut("/host/Ok"), rest, text).ok_or_else(misplaced)?,
            ("peer", Some((_, rest))) => {
                let pair = facts["answers"].as_array_mut().and_then(|answers| answers.last_mut());
                put_text(pair.and_then(|pair| pair.pointer_mut("/1/peer")), rest, text).ok_or_else(misplaced)?;
            }
            _ => list_for(&mut facts, kind).ok_or_else(misplaced)?.push(from_yaml(name, text)?),
        }
    }
    Ok(facts)
}

fn put_text(host: Option<&mut Value>, name: &str, text: &str) -> Option<()> {
    let (word, key) = name.split_once(' ')?;
    let (_, field) = TEXTS.iter().find(|(known, _)| *known == word)?;
    host?[field][key] = text.strip_suffix('\n')?.replace(CONTINUATION, "").into();
    Some(())
}

fn list_for<'a>(facts: &'a mut Value, kind: &str) -> Option<&'a mut Vec<Value>> {
    if kind == "answer" || kind == "peer" {
        return facts["answers"].as_array_mut();
    }
    let (_, list, _) = LISTS.iter().find(|(word, ..)| *word == kind)?;
    facts.pointer_mut(&format!("/cluster/Ok/{list}/Ok"))?.as_array_mut()
}

fn to_yaml(value: &Value) -> String {
    let unfolded = serde_saphyr::ser_options! { folded_wrap_chars: 1 << 20 };
    serde_saphyr::to_string_with_options(value, unfolded).unwrap()
}

/// Most parts are shared by many faults, and YAML is slow to parse in a debug build.
fn from_yaml(name: &str, text: &str) -> Result<Value, String> {
    static PARSED: LazyLock<Mutex<HashMap<String, Value>>> = LazyLock::new(Mutex::default);
    if let Some(value) = PARSED.lock().unwrap().get(text) {
        return Ok(value.clone());
    }
    let value: Value = serde_saphyr::from_str(text).map_err(|error| format!("{name}: {error}"))?;
    PARSED.lock().unwrap().insert(text.to_owned(), value.clone());
    Ok(value)
}
