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
    /// As a `Missing`.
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
        self.view(self.scope.host, Subject::Root)
    }

    pub fn check_failure(&self) -> Result<(), Failure> {
        lock(&self.failure).take().map_or(Ok(()), Err)
    }

    pub fn check_missing(&self) -> Result<(), Failure> {
        let missing = lock(&self.missing);
        let used = missing.iter().find(|missing| !missing.is_handled.load(Ordering::Relaxed));
        used.map_or(Ok(()), |missing| Err(Failure::Undefined(missing.name.clone())))
    }

    fn view(self: &Arc<Self>, host: HostId, subject: Subject) -> Jinja {
        Jinja::from_object(View { context: self.clone(), host, subject })
    }

    /// Only a word that the template spells out is known not to be a value.
    fn spelled<'a>(&self, name: &'a str) -> Option<&'a str> {
        Some(name).filter(|name| !name.is_empty() && self.source.contains(name))
    }

    fn settle(&self, found: Result<Jinja, Failure>) -> Option<Jinja> {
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

/// Stands for an undefined value. The template fails unless `default`, `defined` or their like has taken each one.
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
        let missing = value.downcast_object_ref::<Self>();
        missing.inspect(|missing| missing.is_handled.store(true, Ordering::Relaxed)).is_some() || value.is_undefined()
    }
}

impl Object for Missing {
    fn get_value(self: &Arc<Self>, _: &Jinja) -> Option<Jinja> {
        Some(Jinja::from_dyn_object(self.clone()))
    }
}

enum Subject {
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
    subject: Subject,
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
        Ok(match self.scope().open(kind)? {
            Kind::Map(map) => self.context.view(self.host, Subject::Map(map)),
            Kind::List(items) => self.context.view(self.host, Subject::List(items)),
            scalar => to_jinja(&scalar)?,
        })
    }

    fn variable(&self, name: &str) -> Result<Jinja, Failure> {
        let spelled = self.context.spelled(name);
        match (name, self.scope().variable(name)) {
            ("hostvars", _) => Ok(self.context.view(self.host, Subject::Hostvars)),
            ("groups", _) => Ok(self.context.view(self.host, Subject::Groups)),
            ("vars", _) => Ok(self.context.view(self.host, Subject::Host)),
            (_, Ok(Some(kind))) => self.convert(&kind),
            (_, Ok(None)) => Err(Failure::Undefined(spelled.unwrap_or("a variable with a computed name").into())),
            (_, Err(Failure::Refused(why))) if spelled.is_none() && !name.is_empty() => {
                Err(Failure::Refused(why.replace(name, "a variable with a computed name")))
            }
            (_, Err(failure)) => Err(failure),
        }
    }

    fn find(&self, key: &Jinja) -> Result<Jinja, Failure> {
        let scope = self.scope();
        let name = key.to_string();
        scope.spend(name.len())?;
        let absent = |what: &str| {
            let spelled = self.context.spelled(&name);
            Failure::Undefined(spelled.map_or_else(|| format!("a {what}"), |name| format!("the {what} {name}")))
        };
        match &self.subject {
            Subject::Root | Subject::Host => self.variable(&name),
            Subject::Hostvars => {
                let host = scope.variables().tree.hosts.get_index_of(&name).ok_or_else(|| absent("host"))?;
                Ok(self.context.view(host, Subject::Host))
            }
            Subject::Groups => self.convert(&scope.variables().hosts_of(&name).ok_or_else(|| absent("group"))?),
            Subject::Map(map) => self.convert(&map.get(&name).ok_or_else(|| absent("key"))?.kind),
            Subject::List(items) => {
                self.convert(&key.as_usize().and_then(|index| items.get(index)).ok_or_else(|| absent("item"))?.kind)
            }
        }
    }
}

impl Object for View {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if matches!(self.subject, Subject::List(_)) { ObjectRepr::Seq } else { ObjectRepr::Map }
    }

    fn get_value(self: &Arc<Self>, key: &Jinja) -> Option<Jinja> {
        if matches!(self.subject, Subject::Root) && key.as_str().is_some_and(engine::is_function) {
            return None;
        }
        // `hostvars[absent] | default(...)` has only one undefined value.
        if Missing::is(key) {
            return Some(key.clone());
        }
        self.context.settle(self.find(key))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let scope = self.scope();
        let tree = &scope.variables().tree;
        let keys: Vec<Jinja> = match &self.subject {
            Subject::List(items) => return Enumerator::Seq(items.len()),
            Subject::Map(map) => map.keys().map(Jinja::from).collect(),
            Subject::Hostvars => tree.hosts.keys().map(Jinja::from).collect(),
            Subject::Groups => tree.groups.keys().map(Jinja::from).collect(),
            Subject::Root | Subject::Host => {
                self.context.settle(Err("uses all the variables of a host. Name the one that is meant".into()));
                Vec::new()
            }
        };
        if let Err(failure) = scope.spend(keys.len() * size_of::<Jinja>()) {
            self.context.settle(Err(failure));
            return Enumerator::Empty;
        }
        Enumerator::Values(keys)
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        let tree = &self.context.scope.variables().tree;
        match &self.subject {
            Subject::List(items) => Some(items.len()),
            Subject::Map(map) => Some(map.len()),
            Subject::Hostvars => Some(tree.hosts.len()),
            Subject::Groups => Some(tree.groups.len()),
            Subject::Root | Subject::Host => None,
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
            let number = kind.spelling()?;
            let float = |_| number.parse::<f64>().map(Jinja::from);
            number.parse::<i64>().map(Jinja::from).or_else(float).map_err(|_| "has a number that is out of range")?
        }
        Kind::List(items) => items.iter().map(|item| to_jinja(&item.kind)).collect::<Result<Vec<_>, _>>()?.into(),
        Kind::Map(map) => {
            let pairs = map.iter().map(|(key, value)| Ok((key, to_jinja(&value.kind)?)));
            Jinja::from_pairs(pairs.collect::<Result<Vec<_>, &str>>()?)
        }
        text => Jinja::from(text.spelling()?),
    })
}
