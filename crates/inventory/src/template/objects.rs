//! The inventory as a template sees it. Each value is worked out only when the template asks for it.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use minijinja::value::{Enumerator, Object, ObjectRepr};
use minijinja::{Error, ErrorKind, State, Value as Jinja};

use super::{Failure, Scope, engine};
use crate::lock;
use crate::tree::HostId;
use crate::value::{Kind, Map, Value};

#[derive(Clone, Copy, PartialEq)]
pub enum Undefined {
    Fails,
    /// An undefined value becomes a `Missing`.
    IsTracked,
}

/// One run of one template.
pub struct Context {
    scope: Scope,
    source: String,
    undefined: Undefined,
    /// The engine lets an object return a value but not an error, so the first failure is kept here.
    failure: Mutex<Option<Failure>>,
    missing: Mutex<Vec<Arc<Missing>>>,
}

impl Context {
    pub fn new(scope: Scope, source: &str, undefined: Undefined) -> Arc<Self> {
        Arc::new(Self { scope, source: source.into(), undefined, failure: Mutex::default(), missing: Mutex::default() })
    }

    pub fn root(self: &Arc<Self>) -> Jinja {
        self.view(self.scope.host, ViewKind::Root)
    }

    pub fn check_failure(&self) -> Result<(), Failure> {
        lock(&self.failure).take().map_or(Ok(()), Err)
    }

    pub fn check_missing(&self) -> Result<(), Failure> {
        let missing = lock(&self.missing);
        let used = missing.iter().find(|missing| !missing.is_handled.load(Ordering::Relaxed));
        used.map_or(Ok(()), |missing| Err(Failure::Undefined(missing.name.clone())))
    }

    fn view(self: &Arc<Self>, host: HostId, kind: ViewKind) -> Jinja {
        Jinja::from_object(View { context: self.clone(), host, kind })
    }

    /// Returns the name if it appears in the template. Any other name may be a secret value, and must not be shown.
    fn literal_name<'a>(&self, name: &'a str) -> Option<&'a str> {
        if !name.is_empty() && self.source.contains(name) { Some(name) } else { None }
    }

    fn record_failure(&self, found: Result<Jinja, Failure>) -> Option<Jinja> {
        match found {
            Ok(value) => Some(value),
            Err(Failure::Undefined(_)) if self.undefined == Undefined::Fails => None,
            Err(Failure::Undefined(name)) => {
                let missing = Arc::new(Missing { name, is_handled: AtomicBool::new(false) });
                lock(&self.missing).push(missing.clone());
                Some(Jinja::from_dyn_object(missing))
            }
            Err(failure) => {
                lock(&self.failure).get_or_insert(failure);
                Some(Error::from(ErrorKind::InvalidOperation).into())
            }
        }
    }
}

/// An undefined value. The template fails unless `default`, `defined` or a similar filter handles each one.
#[derive(Debug)]
pub struct Missing {
    name: String,
    is_handled: AtomicBool,
}

impl Missing {
    pub fn is(value: &Jinja) -> bool {
        value.downcast_object_ref::<Self>().is_some()
    }

    /// Whether the value is undefined, which is then no longer a failure.
    pub fn handle(value: &Jinja) -> bool {
        let Some(missing) = value.downcast_object_ref::<Self>() else { return value.is_undefined() };
        missing.is_handled.store(true, Ordering::Relaxed);
        true
    }
}

impl Object for Missing {
    fn get_value(self: &Arc<Self>, _: &Jinja) -> Option<Jinja> {
        Some(Jinja::from_dyn_object(self.clone()))
    }
}

enum ViewKind {
    /// A host's variables, and `hostvars` and `vars`.
    Root,
    Host,
    Hostvars,
    Groups,
    Map(Arc<Map>),
    List(Arc<[Value]>),
}

struct View {
    context: Arc<Context>,
    /// Whose variables the templates among these values refer to.
    host: HostId,
    kind: ViewKind,
}

impl fmt::Debug for View {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("variables")
    }
}

impl View {
    fn scope(&self) -> Scope {
        self.context.scope.of_host(self.host)
    }

    fn convert(&self, kind: &Kind) -> Result<Jinja, Failure> {
        Ok(match self.scope().evaluate_scalar(kind)? {
            Kind::Map(map) => self.context.view(self.host, ViewKind::Map(map)),
            Kind::List(items) => self.context.view(self.host, ViewKind::List(items)),
            scalar => to_jinja(&scalar)?,
        })
    }

    fn variable(&self, name: &str) -> Result<Jinja, Failure> {
        let literal_name = self.context.literal_name(name);
        match (name, self.scope().variable(name)) {
            ("hostvars", _) => Ok(self.context.view(self.host, ViewKind::Hostvars)),
            ("groups", _) => Ok(self.context.view(self.host, ViewKind::Groups)),
            ("vars", _) => Ok(self.context.view(self.host, ViewKind::Host)),
            (_, Ok(Some(kind))) => self.convert(&kind),
            (_, Ok(None)) => Err(Failure::Undefined(literal_name.unwrap_or("a variable with a computed name").into())),
            (_, Err(Failure::Invalid(why))) if literal_name.is_none() && !name.is_empty() => {
                Err(Failure::Invalid(why.replace(name, "a variable with a computed name")))
            }
            (_, Err(failure)) => Err(failure),
        }
    }

    fn find(&self, key: &Jinja) -> Result<Jinja, Failure> {
        let scope = self.scope();
        let name = key.to_string();
        scope.add_work(name.len())?;
        let absent = |what: &str| {
            let literal_name = self.context.literal_name(&name);
            Failure::Undefined(literal_name.map_or_else(|| format!("a {what}"), |name| format!("the {what} {name}")))
        };
        match &self.kind {
            ViewKind::Root | ViewKind::Host => self.variable(&name),
            ViewKind::Hostvars => {
                let host = scope.variables().tree.hosts.get_index_of(&name).ok_or_else(|| absent("host"))?;
                Ok(self.context.view(host, ViewKind::Host))
            }
            ViewKind::Groups => self.convert(&scope.variables().hosts_of(&name).ok_or_else(|| absent("group"))?),
            ViewKind::Map(map) => self.convert(&map.get(&name).ok_or_else(|| absent("key"))?.kind),
            ViewKind::List(items) => {
                self.convert(&key.as_usize().and_then(|index| items.get(index)).ok_or_else(|| absent("item"))?.kind)
            }
        }
    }
}

impl Object for View {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if matches!(self.kind, ViewKind::List(_)) { ObjectRepr::Seq } else { ObjectRepr::Map }
    }

    fn get_value(self: &Arc<Self>, key: &Jinja) -> Option<Jinja> {
        if matches!(self.kind, ViewKind::Root) && key.as_str().is_some_and(engine::is_function) {
            return None;
        }
        // `hostvars[absent] | default(...)` has only one undefined value.
        if Missing::is(key) {
            return Some(key.clone());
        }
        self.context.record_failure(self.find(key))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let scope = self.scope();
        let tree = &scope.variables().tree;
        let keys: Vec<Jinja> = match &self.kind {
            ViewKind::List(items) => return Enumerator::Seq(items.len()),
            ViewKind::Map(map) => map.keys().map(Jinja::from).collect(),
            ViewKind::Hostvars => tree.hosts.keys().map(Jinja::from).collect(),
            ViewKind::Groups => tree.groups.keys().map(Jinja::from).collect(),
            ViewKind::Root | ViewKind::Host => {
                self.context
                    .record_failure(Err("uses all the variables of a host. Refer to one variable by its name".into()));
                Vec::new()
            }
        };
        if let Err(failure) = scope.add_work(keys.len() * size_of::<Jinja>()) {
            self.context.record_failure(Err(failure));
            return Enumerator::Empty;
        }
        Enumerator::Values(keys)
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        let tree = &self.context.scope.variables().tree;
        match &self.kind {
            ViewKind::List(items) => Some(items.len()),
            ViewKind::Map(map) => Some(map.len()),
            ViewKind::Hostvars => Some(tree.hosts.len()),
            ViewKind::Groups => Some(tree.groups.len()),
            ViewKind::Root | ViewKind::Host => None,
        }
    }

    fn call_method(self: &Arc<Self>, _: &mut State, method: &str, arguments: &[Jinja]) -> Result<Jinja, Error> {
        let ("get", [key, fallback @ ..]) = (method, arguments) else { return Err(ErrorKind::UnknownMethod.into()) };
        let found = self.get_value(key).filter(|value| !Missing::handle(value));
        Ok(found.or(fallback.first().cloned()).unwrap_or(Jinja::from(())))
    }
}

/// For a value with no template in it.
pub fn to_jinja(kind: &Kind) -> Result<Jinja, &'static str> {
    Ok(match kind {
        Kind::Null => Jinja::from(()),
        Kind::Bool(truth) => Jinja::from(*truth),
        Kind::Number(_) => {
            let number = kind.as_text()?;
            let float = |_| number.parse::<f64>().map(Jinja::from);
            number.parse::<i64>().map(Jinja::from).or_else(float).map_err(|_| "has a number that is out of range")?
        }
        Kind::List(items) => items.iter().map(|item| to_jinja(&item.kind)).collect::<Result<Vec<_>, _>>()?.into(),
        Kind::Map(map) => {
            let pairs = map.iter().map(|(key, value)| Ok((key, to_jinja(&value.kind)?)));
            Jinja::from_pairs(pairs.collect::<Result<Vec<_>, &str>>()?)
        }
        text => Jinja::from(text.as_text()?),
    })
}
