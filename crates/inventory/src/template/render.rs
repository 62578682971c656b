//! Renders one template as Ansible would. The engine's own messages may quote values, so none is passed on.

use std::sync::Arc;

use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, Value as Jinja};

use super::engine::{self, Printed};
use super::objects::{Context, Missing, Undefined};
use super::{Failure, Outcome, Scope};
use crate::error::Location;
use crate::limits;
use crate::value::{self, Kind, Map, Value, python};

/// What a unit of the engine's fuel counts towards the limits on work.
const FUEL_COST: usize = 16;

pub fn render(scope: &Scope, text: &str) -> Outcome {
    let source = double_backslashes(text);
    match run(scope, &source, Undefined::Fails) {
        // Ansible allows `absent.key | default(...)`, which the engine's strict mode does not.
        Err(Failure::Undefined(_)) => run(scope, &source, Undefined::IsTracked),
        outcome => outcome,
    }
}

/// The engine does not say how much fuel a failed run has used. Starting small keeps its cost close to the truth.
fn run(scope: &Scope, source: &str, undefined: Undefined) -> Outcome {
    for environment in engine::BY_FUEL.iter() {
        let template = environment.template_from_str(source).map_err(|error| to_failure(&error, source))?;
        let context = Context::new(scope.clone(), source, undefined);
        let (fuel, outcome) = match template.render_captured(context.root()) {
            Ok(done) => {
                let printed = done.state().get_extension::<Printed>().map_or(&[][..], |printed| &printed.0);
                (done.state().fuel_levels().map(|(used, _)| used), Ok(to_native_type(scope, done.output(), printed)))
            }
            Err(error) => (environment.fuel(), Err(error)),
        };
        scope.add_work(usize::try_from(fuel.unwrap_or_default()).unwrap_or_default() * FUEL_COST)?;
        context.check_failure()?;
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfFuel) {
            continue;
        }
        context.check_missing()?;
        return outcome.unwrap_or_else(|error| Err(to_failure(&error, source)));
    }
    Err("takes too much work to evaluate".into())
}

/// A value that stands alone keeps its type, and text that spells a list or a mapping becomes one.
fn to_native_type(scope: &Scope, output: &str, printed: &[Jinja]) -> Outcome {
    scope.check_size(output)?;
    let location = &scope.variables().tree.hosts[scope.host].location;
    let values = printed.iter().map(|value| from_jinja(scope, value, location)).collect::<Result<Vec<_>, _>>()?;
    if let ([value], [kind]) = (printed, &values[..])
        && value.to_string().trim() == output.trim()
        && (value.kind() != ValueKind::String || output.trim_end_matches('\n') == value.to_string())
    {
        return Ok(kind.clone());
    }
    let literal = output.trim().starts_with(['[', '{']).then(|| python::parse(output.trim(), location).kind);
    Ok(match literal {
        Some(kind @ (Kind::List(_) | Kind::Map(_))) => value::mark_unsafe(&kind),
        _ => Kind::Unsafe(output.into()),
    })
}

fn from_jinja(scope: &Scope, value: &Jinja, location: &Location) -> Outcome {
    if value.is_undefined() || Missing::is(value) {
        return Err(undefined());
    }
    let inner = |item: &Jinja| Ok::<_, Failure>(Value::new(from_jinja(&scope.deeper()?, item, location)?, location));
    let unusable = |_| Failure::from("has a template whose result is not data");
    scope.check_size(value.as_str().unwrap_or_default())?;
    Ok(match value.kind() {
        ValueKind::None => Kind::Null,
        ValueKind::Bool => Kind::Bool(value.is_true()),
        ValueKind::Number => Kind::Number(value.to_string().into()),
        ValueKind::String => Kind::Unsafe(value.to_string().into()),
        ValueKind::Map => {
            let mut map = Map::new();
            for key in value.try_iter().map_err(unusable)? {
                map.insert(inner(&key)?.kind.as_text()?.to_owned(), inner(&value.get_item(&key).map_err(unusable)?)?);
            }
            Kind::Map(Arc::new(map))
        }
        _ => Kind::List(value.try_iter().map_err(unusable)?.map(|item| inner(&item)).collect::<Result<_, _>>()?),
    })
}

fn undefined() -> Failure {
    Failure::Undefined("a key or an item".into())
}

fn to_failure(error: &Error, source: &str) -> Failure {
    if let Some(engine::TemplateError(why)) = std::error::Error::source(error).and_then(|cause| cause.downcast_ref()) {
        return (*why).into();
    }
    let unknown = |what: &str| {
        // Show the name only if it appears in the template. Any other name may be a secret value.
        let name = error.detail().and_then(|detail| detail.strip_suffix(" is unknown")?.rsplit(' ').next());
        let name = name.filter(|name| source.contains(name) && name.len() <= limits::MAX_NAME_BYTES);
        let what = name.map_or_else(|| format!("a Jinja {what}"), |name| format!("the Jinja {what} {name}"));
        format!("uses {what}, which joinctl does not support. Replace the template with its value")
    };
    Failure::Invalid(match error.kind() {
        ErrorKind::UndefinedError => return undefined(),
        ErrorKind::UnknownFilter => unknown("filter"),
        ErrorKind::UnknownTest => unknown("test"),
        ErrorKind::UnknownFunction => unknown("function"),
        ErrorKind::UnknownMethod => unknown("method"),
        ErrorKind::SyntaxError => "has a Jinja syntax error, or a statement other than if, for, set and with".into(),
        kind => format!("has a template that fails: {kind}"),
    })
}

/// Between `{{` and `}}` Ansible takes a string's backslashes as they are, so that `'\1'` reaches `regex_replace`.
fn double_backslashes(text: &str) -> String {
    let mut doubled = String::new();
    let mut is_in_expression = false;
    let mut quote = None;
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        doubled.push(character);
        match (quote, character) {
            (Some(open), '\\') => match characters.next_if(|next| [open, '\\'].contains(next)) {
                Some('\\') => doubled.push_str(r"\\\"),
                Some(escaped) => doubled.push(escaped),
                None => doubled.push('\\'),
            },
            (Some(open), _) if character == open => quote = None,
            (None, '\'' | '"') if is_in_expression => quote = Some(character),
            (None, '{') if characters.peek() == Some(&'{') => is_in_expression = true,
            (None, '}') if characters.peek() == Some(&'}') => is_in_expression = false,
            _ => {}
        }
    }
    doubled
}
