//! YAML and JSON, with the types that Ansible gives them.

use std::collections::HashMap;
use std::sync::Arc;

use granit_parser::{Event, Options, Parser, ScalarStyle, StrInput, Tag};

use super::{Kind, Map, Value, is_number, mark_unsafe};
use crate::error::{Error, Location};
use crate::limits;

pub fn parse(text: &str, file: &Location) -> Result<Value, Error> {
    let mut options = Options::default();
    // JSON's keys may be longer than YAML's 1024 characters.
    options.simple_key_max_lookahead = limits::MAX_TEXT_BYTES;
    // The default depends on a Cargo feature, which other crates of the build turn on.
    options.set_emit_comments(false);
    let events = Parser::new_from_str_with_options(text, options);
    let mut loader = Loader { events, file, anchors: HashMap::new(), values: 0 };
    let mut document = Value::new(Kind::Null, file);
    loop {
        match loader.next()? {
            (Event::StreamEnd, _) => return Ok(document),
            (event, location) if event.is_node() => {
                let value = loader.node(event, location, 0)?.value;
                match (&document.kind, &value.kind) {
                    (_, Kind::Null) => {}
                    (Kind::Null, _) => document = value,
                    _ => return Err(value.location.error("a second YAML document starts here")),
                }
            }
            _ => {}
        }
    }
}

#[derive(Clone)]
struct Node {
    value: Value,
    /// A scalar's text whatever its type, since a host may be called `no` or `010`.
    as_key: Option<Arc<str>>,
    height: usize,
}

struct Loader<'a> {
    events: Parser<'a, StrInput<'a>>,
    file: &'a Location,
    /// Each anchor's node, with the number of values that it expands to.
    anchors: HashMap<usize, (Node, usize)>,
    values: usize,
}

impl<'a> Loader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Location), Error> {
        match self.events.next_event() {
            Some(Ok((event, span))) => Ok((event, self.file.at_line(span.start.line()))),
            Some(Err(error)) => Err(self
                .file
                .at_line(error.marker().line())
                .error(format!("this is not valid YAML or JSON: {}", error.info()))),
            None => Err(self.file.error("the file ends too early")),
        }
    }

    fn node(&mut self, event: Event<'a>, location: Location, depth: usize) -> Result<Node, Error> {
        let too_deep = || location.error(format!("values nest deeper than {} levels", 2 * limits::MAX_NESTING));
        // A group inside a group takes two levels.
        if depth > 2 * limits::MAX_NESTING {
            return Err(too_deep());
        }
        let values_before = self.values;
        self.values += 1;
        let (anchor, (kind, height), as_key) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let text: Arc<str> = text.into();
                // Long text counts as several values, because merging a mapping copies its keys.
                self.values += text.len() / 64;
                (anchor, (scalar(text.clone(), style, tag.as_deref()), 0), Some(text))
            }
            Event::SequenceStart(_, anchor, tag) => (anchor, tagged(self.list(depth)?, tag.as_deref()), None),
            Event::MappingStart(_, anchor, tag) => (anchor, tagged(self.map(depth)?, tag.as_deref()), None),
            Event::Alias(anchor) => {
                let (node, values) =
                    self.anchors.get(&anchor).ok_or_else(|| location.error("a YAML alias refers to itself"))?;
                self.values += values;
                (0, (node.value.kind.clone(), node.height), node.as_key.clone())
            }
            _ => return Err(location.error("this is not valid YAML or JSON")),
        };
        if depth + height > 2 * limits::MAX_NESTING {
            return Err(too_deep());
        }
        if self.values > limits::MAX_VALUES {
            return Err(
                location.error(format!("the file has more than {} values, with aliases expanded", limits::MAX_VALUES))
            );
        }
        let node = Node { value: Value { kind, location }, as_key, height };
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), self.values - values_before));
        }
        Ok(node)
    }

    /// `None` at the end of the collection.
    fn child(&mut self, depth: usize) -> Result<Option<Node>, Error> {
        match self.next()? {
            (Event::SequenceEnd | Event::MappingEnd, _) => Ok(None),
            (event, location) => self.node(event, location, depth + 1).map(Some),
        }
    }

    fn list(&mut self, depth: usize) -> Result<(Kind, usize), Error> {
        let mut items = Vec::new();
        let mut height = 0;
        while let Some(item) = self.child(depth)? {
            height = height.max(item.height + 1);
            items.push(item.value);
        }
        Ok((Kind::List(items.into()), height))
    }

    fn map(&mut self, depth: usize) -> Result<(Kind, usize), Error> {
        let mut merged = Map::new();
        let mut own = Vec::new();
        let mut height = 0;
        let mut has_non_scalar_key = false;
        while let Some(key) = self.child(depth)? {
            let Some(entry) = self.child(depth)? else { break };
            height = height.max(entry.height + 1);
            // The key's line is the one that people look for.
            let value = Value { kind: entry.value.kind, location: key.value.location };
            match key.as_key.as_deref() {
                Some("<<") => merge(&value, &mut merged)?,
                Some(name) => own.push((name.to_owned(), value)),
                None => has_non_scalar_key = true,
            }
        }
        merged.extend(own);
        merged.shrink_to_fit();
        let kind = if has_non_scalar_key {
            Kind::Unusable("starts with {{ and so needs quotes")
        } else if let Some(wrapped) = merged.get("__ansible_vault") {
            encrypted(&wrapped.kind)
        } else if let Some(wrapped) = merged.get("__ansible_unsafe") {
            mark_unsafe(&wrapped.kind)
        } else {
            Kind::Map(merged.into())
        };
        Ok((kind, height))
    }
}

/// Of several mappings under one merge key, the first wins.
fn merge(sources: &Value, into: &mut Map) -> Result<(), Error> {
    let sources = if let Kind::List(list) = &sources.kind { list } else { std::slice::from_ref(sources) };
    for source in sources.iter().rev() {
        into.extend(
            source.as_map("the value of the merge key `<<`")?.iter().map(|(name, value)| (name.clone(), value.clone())),
        );
    }
    Ok(())
}

fn scalar(text: Arc<str>, style: ScalarStyle, tag: Option<&Tag>) -> Kind {
    let is_text = tag.map_or(style != ScalarStyle::Plain, |tag| tag.is_custom() || tag.is_yaml_core_schema_tag("str"));
    let is_octal = text.len() > 1 && text.starts_with('0') && text.chars().all(|digit| digit.is_digit(8));
    let kind = match &*text {
        _ if is_text => Kind::Text(text),
        "" | "~" | "null" | "Null" | "NULL" => Kind::Null,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Kind::Bool(true),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Kind::Bool(false),
        word if is_octal || is_number(word) => Kind::Number(text),
        _ => Kind::Text(text),
    };
    tagged((kind, 0), tag).0
}

fn tagged((kind, height): (Kind, usize), tag: Option<&Tag>) -> (Kind, usize) {
    let kind = match tag.filter(|tag| tag.is_custom()).map(Tag::suffix) {
        None => kind,
        Some("unsafe") => mark_unsafe(&kind),
        Some("vault" | "vault-encrypted") => encrypted(&kind),
        Some(_) => Kind::Unusable("has an unknown YAML tag"),
    };
    (kind, height)
}

fn encrypted(kind: &Kind) -> Kind {
    match kind {
        Kind::Text(text) => Kind::Encrypted(text.clone()),
        _ => Kind::Unusable("is marked as encrypted with Ansible Vault, and is not text"),
    }
}
