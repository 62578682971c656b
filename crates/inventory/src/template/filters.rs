//! Ansible's common filters and tests, where Jinja lacks them or gives them another meaning.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use indexmap::IndexMap;
use minijinja::value::{Kwargs, Rest, StringInput, ValueKind, ValueOrKwargs, from_args};
use minijinja::{Environment, Error, ErrorKind, State, Value};

use super::engine::{defined, items, template_error, with_builtin_prefix};
use super::objects::{Missing, to_jinja};
use crate::error::Location;
use crate::value::yaml;
use crate::{home, limits};

pub fn add(environment: &mut Environment) {
    macro_rules! filters {
        ($($name:literal => $filter:expr,)*) => {
            $(for name in with_builtin_prefix($name) {
                environment.add_filter(name, $filter);
            })*
        };
    }
    filters! {
        "default" => default,
        "d" => default,
        "mandatory" => |value: Value, _message: Option<Value>| defined(value),
        "ternary" => ternary,
        "bool" => to_bool,
        "join" => join,
        "extract" => extract,
        "combine" => combine,
        "dict2items" => dict2items,
        "items2dict" => items2dict,
        "flatten" => |state: &State, list: Value, levels: Option<usize>| flatten(state, &list, levels, 0),
        "union" => union,
        "intersect" => |state: &State, left: Value, right: Value| filter_by_membership(state, &left, &right, |is_in| is_in),
        "difference" => |state: &State, left: Value, right: Value| filter_by_membership(state, &left, &right, |is_in| !is_in),
        "from_json" => from_yaml,
        "from_yaml" => from_yaml,
        "b64encode" => |text: Cow<str>| BASE64_STANDARD.encode(&*text),
        "b64decode" => b64decode,
        "quote" => quote,
        "basename" => |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned(),
        "dirname" => dirname,
        "expanduser" => |path: &str| home::expand_home(path).to_string_lossy().into_owned(),
    }
    environment.add_test("defined", |value: Value| !Missing::handle(&value));
    environment.add_test("undefined", |value: Value| Missing::handle(&value));
    environment.add_test("truthy", |value: Value| defined(value).map(|value| value.is_true()));
    environment.add_test("falsy", |value: Value| defined(value).map(|value| !value.is_true()));
    environment
        .add_test("contains", |state: &State, all: Value, one: Value| minijinja::tests::is_in(state, &one, &all));
    environment.add_test("subset", |state: &State, part: Value, all: Value| is_subset(state, &part, &all));
    environment.add_test("superset", |state: &State, all: Value, part: Value| is_subset(state, &part, &all));
}

fn default(value: Value, arguments: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    let arguments = arguments.into_values();
    let (arguments, options): (&[Value], Kwargs) = from_args(&arguments)?;
    let fallback = arguments.first().cloned().unwrap_or_else(|| "".into());
    let replaces_empty =
        options.get::<Option<bool>>("boolean")?.unwrap_or(arguments.get(1).is_some_and(Value::is_true));
    options.assert_all_used()?;
    if Missing::handle(&value) || (replaces_empty && !value.is_true()) {
        return Ok(fallback);
    }
    Missing::handle(&fallback);
    Ok(value)
}

fn ternary(condition: Value, choices: Rest<Value>) -> Result<Value, Error> {
    let condition = defined(condition)?;
    let chosen = if condition.is_none() && choices.len() > 2 { 2 } else { usize::from(!condition.is_true()) };
    for (_, other) in choices.iter().enumerate().filter(|(index, _)| *index != chosen) {
        Missing::handle(other);
    }
    choices.get(chosen).cloned().ok_or_else(|| ErrorKind::MissingArgument.into())
}

fn to_bool(text: Cow<str>) -> bool {
    ["yes", "on", "1", "true"].contains(&text.to_lowercase().as_str())
}

fn join(state: &mut State, list: Value, joiner: Option<Value>, options: Kwargs) -> Result<Value, Error> {
    let list = Value::from(items(state, &list)?);
    let joiner = joiner.as_ref().map(|joiner| StringInput::new(state, joiner)).transpose()?;
    minijinja::filters::join(state, &list, joiner, None, options)
}

fn extract(state: &State, key: Value, container: Value, more: Option<Value>) -> Result<Value, Error> {
    let more = match more {
        Some(list) if list.kind() == ValueKind::Seq => items(state, &list)?,
        one => Vec::from_iter(one),
    };
    more.iter().try_fold(container.get_item(&key)?, |found, key| found.get_item(key))
}

fn entries(state: &State, map: &Value) -> Result<IndexMap<Value, Value>, Error> {
    if defined(map.clone())?.kind() != ValueKind::Map {
        return Err(template_error("passes a value that is not a mapping to a filter that needs a mapping"));
    }
    items(state, map)?.into_iter().map(|key| Ok((key.clone(), map.get_item(&key)?))).collect()
}

fn combine(state: &State, arguments: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    let arguments = arguments.into_values();
    let (maps, options): (&[Value], Kwargs) = from_args(&arguments)?;
    let levels = if options.get::<Option<bool>>("recursive")? == Some(true) { limits::MAX_NESTING } else { 0 };
    options.assert_all_used()?;
    let maps = flatten(state, &Value::from(maps), Some(1), 0)?;
    maps.iter().try_fold(Value::from_pairs::<_, Value, Value>([]), |base, over| merge(state, &base, over, levels))
}

fn merge(state: &State, base: &Value, over: &Value, levels: usize) -> Result<Value, Error> {
    let mut merged = entries(state, base)?;
    for (key, value) in entries(state, over)? {
        let value = match merged.get(&key) {
            Some(old) if levels > 0 && old.kind() == ValueKind::Map && value.kind() == ValueKind::Map => {
                merge(state, old, &value, levels - 1)?
            }
            _ => value,
        };
        merged.insert(key, value);
    }
    Ok(Value::from_pairs(merged))
}

fn dict2items(state: &State, map: Value) -> Result<Value, Error> {
    Ok(entries(state, &map)?
        .into_iter()
        .map(|(key, value)| Value::from_pairs([("key", key), ("value", value)]))
        .collect())
}

fn items2dict(state: &State, list: Value, options: Kwargs) -> Result<Value, Error> {
    let key = options.get::<Option<&str>>("key_name")?.unwrap_or("key");
    let value = options.get::<Option<&str>>("value_name")?.unwrap_or("value");
    options.assert_all_used()?;
    let pair = |item: &Value| Ok((defined(item.get_attr(key)?)?, item.get_attr(value)?));
    Ok(Value::from_pairs(items(state, &list)?.iter().map(pair).collect::<Result<Vec<_>, Error>>()?))
}

fn flatten(state: &State, list: &Value, levels: Option<usize>, depth: usize) -> Result<Vec<Value>, Error> {
    let mut flat = Vec::new();
    for item in items(state, list)? {
        match item.kind() {
            ValueKind::None => {}
            ValueKind::Seq | ValueKind::Iterable
                if depth < levels.unwrap_or(usize::MAX).min(2 * limits::MAX_NESTING) =>
            {
                flat.extend(flatten(state, &item, levels, depth + 1)?);
            }
            _ => flat.push(item),
        }
    }
    Ok(flat)
}

fn has(state: &State, list: &[Value], item: &Value) -> Result<bool, Error> {
    state.consume_fuel(list.len() as u64 / 16)?;
    Ok(list.contains(item))
}

/// The distinct items of `left`, chosen by whether they are in `right`.
fn filter_by_membership(
    state: &State,
    left: &Value,
    right: &Value,
    keep: fn(bool) -> bool,
) -> Result<Vec<Value>, Error> {
    let right = items(state, right)?;
    let mut kept = Vec::new();
    for item in items(state, left)? {
        if keep(has(state, &right, &item)?) && !has(state, &kept, &item)? {
            kept.push(item);
        }
    }
    Ok(kept)
}

fn union(state: &State, left: Value, right: Value) -> Result<Vec<Value>, Error> {
    let both = Value::from([items(state, &left)?, items(state, &right)?].concat());
    filter_by_membership(state, &both, &Value::from(Vec::<Value>::new()), |_| true)
}

fn is_subset(state: &State, part: &Value, all: &Value) -> Result<bool, Error> {
    Ok(filter_by_membership(state, part, all, |is_in| !is_in)?.is_empty())
}

fn from_yaml(state: &State, value: Value) -> Result<Value, Error> {
    let Some(text) = value.as_str() else { return defined(value) };
    let invalid = || template_error("passes text to from_json or from_yaml that joinctl cannot parse");
    // Without aliases the result is no larger than the text.
    if text.len() > limits::MAX_TEXT_BYTES || (text.contains('&') && text.contains('*')) {
        return Err(invalid());
    }
    state.consume_fuel(text.len() as u64)?;
    to_jinja(&yaml::parse(text, &Location::named("")).map_err(|_| invalid())?.kind).map_err(template_error)
}

fn b64decode(text: &str) -> Result<String, Error> {
    let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok();
    bytes
        .and_then(|bytes| String::from_utf8(bytes).ok())
        .ok_or_else(|| template_error("passes a value to b64decode that is not base64-encoded text"))
}

fn quote(text: Cow<str>) -> Result<String, Error> {
    shlex::try_quote(&text)
        .map(Cow::into_owned)
        .map_err(|_| template_error("passes text with a NUL byte to the quote filter"))
}

fn dirname(path: &str) -> String {
    match path.rsplit_once('/') {
        Some(("", _)) => "/".to_owned(),
        Some((directory, _)) => directory.to_owned(),
        None => String::new(),
    }
}
