//! The Jinja engine, set up as Ansible's is. It can read no file and run no program.

use std::fmt;
use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, UndefinedBehavior, Value};

use super::objects::Missing;
use super::{addresses, filters, regexes, versions};
use crate::limits;

/// Copies of the engine, with increasing fuel limits.
pub static BY_FUEL: LazyLock<[Environment<'static>; 3]> = LazyLock::new(|| {
    [limits::MAX_TEMPLATE_FUEL / 100, limits::MAX_TEMPLATE_FUEL / 10, limits::MAX_TEMPLATE_FUEL].map(environment)
});

/// The values that a template has printed.
#[derive(Default)]
pub struct Printed(pub Vec<Value>);

/// Marks a message as joinctl's own, which quotes no value. It continues a sentence that starts with a variable's name.
#[derive(Debug)]
pub struct TemplateError(pub &'static str);

impl fmt::Display for TemplateError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.0)
    }
}

impl std::error::Error for TemplateError {}

pub fn template_error(why: &'static str) -> Error {
    Error::from(ErrorKind::InvalidOperation).with_source(TemplateError(why))
}

pub fn is_function(name: &str) -> bool {
    ["range", "dict", "namespace", "lookup"].contains(&name)
}

/// A filter's or a test's short name, and its full one.
pub fn with_builtin_prefix(name: &str) -> [String; 2] {
    [name.to_owned(), format!("ansible.builtin.{name}")]
}

/// The engine's own filters pass over an undefined item, where Ansible fails.
pub fn defined(value: Value) -> Result<Value, Error> {
    if value.is_undefined() || Missing::is(&value) { Err(ErrorKind::UndefinedError.into()) } else { Ok(value) }
}

/// A list's items or a mapping's keys. Each one costs fuel.
pub fn items(state: &State, value: &Value) -> Result<Vec<Value>, Error> {
    let paid = |item: Result<Value, Error>| state.consume_fuel(1).and(item).and_then(defined);
    defined(value.clone())?.try_iter()?.checked().map(paid).collect()
}

fn environment(fuel: u64) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_fuel(Some(fuel));
    environment.set_recursion_limit(2 * limits::MAX_NESTING);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    if let Ok(syntax) = SyntaxConfig::builder().trim_blocks(true).build() {
        environment.set_syntax(syntax);
    }
    environment.set_formatter(|output, state, value| {
        // An `if` without `else` gives an undefined value that may be printed.
        if value.is_none() || value.is_undefined() {
            return Ok(());
        }
        state.get_or_insert_extension_with(Printed::default).0.push(value.clone());
        minijinja::escape_formatter(output, state, value)
    });
    environment.set_unknown_method_callback(method);
    environment.remove_global("debug");
    environment.add_function("lookup", lookup);
    filters::add(&mut environment);
    regexes::add(&mut environment);
    versions::add(&mut environment);
    addresses::add(&mut environment);
    environment
}

fn method(state: &mut State, value: &Value, name: &str, arguments: &[Value]) -> Result<Value, Error> {
    if let (ValueKind::Seq, "index", [wanted]) = (value.kind(), name, arguments) {
        let position = value.try_iter()?.position(|item| item == *wanted);
        state.consume_fuel(position.or(value.len()).unwrap_or_default() as u64 / 16)?;
        return position
            .map(Value::from)
            .ok_or_else(|| template_error("uses index() for an item that is not in the list"));
    }
    minijinja_contrib::pycompat::unknown_method_callback(state, value, name, arguments)
}

fn lookup(state: &State, plugin: &str, name: &str, options: Kwargs) -> Result<Value, Error> {
    let fallback = options.has("default").then(|| options.get::<Value>("default")).transpose()?;
    options.assert_all_used()?;
    match plugin.strip_prefix("ansible.builtin.").unwrap_or(plugin) {
        "env" if name.starts_with("JOINCTL_") => {
            Err(template_error("refers to joinctl's own environment, which holds secrets"))
        }
        "env" => Ok(std::env::var(name).ok().map(Value::from).or(fallback).unwrap_or_else(|| "".into())),
        "vars" => {
            let found = state.lookup(name).unwrap_or_default();
            Ok(fallback.filter(|_| Missing::handle(&found)).unwrap_or(found))
        }
        _ => Err(template_error(
            "uses a Jinja lookup other than env and vars, which joinctl does not run. Replace the lookup with its value",
        )),
    }
}
