//! EC2's XML as JSON. An element of `item`s becomes a list, and every scalar stays text.

use roxmltree::{Document, Node};
use serde_json::Value;

/// EC2's own replies are a dozen levels deep.
const MAX_DEPTH: usize = 32;

/// What is inside the root element. `Null` for text that is not XML.
pub fn parse(text: &str) -> Value {
    Document::parse(text.trim()).map_or(Value::Null, |document| value(document.root_element(), MAX_DEPTH))
}

fn value(element: Node, depth: usize) -> Value {
    let children = || element.children().filter(Node::is_element);
    match children().next() {
        None => element.text().map(str::trim).filter(|text| !text.is_empty()).map_or(Value::Null, Value::from),
        Some(_) if depth == 0 => Value::Null,
        Some(first) if first.tag_name().name() == "item" => children().map(|item| value(item, depth - 1)).collect(),
        Some(_) => children().map(|field| (field.tag_name().name(), value(field, depth - 1))).collect(),
    }
}
