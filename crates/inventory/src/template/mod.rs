//! Evaluates a variable that joinctl uses, and only those others that it refers to.

mod addresses;
mod engine;
mod filters;
mod objects;
mod regexes;
mod render;
mod versions;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use indexmap::IndexSet;

use crate::error::Error;
use crate::tree::HostId;
use crate::value::{Kind, Map, Value};
use crate::variables::Variables;
use crate::{limits, lock};

/// The fixed cost of one evaluation step, in bytes of work.
const STEP_COST: usize = 64;
/// The value of Ansible's `omit`.
const OMIT: &str = "__omit_place_holder__";

pub enum Resolved {
    Unset,
    /// A fully rendered value.
    Value(Value),
    /// The value needs a vault password that was not given. Holds the value's location.
    Encrypted(String),
}

/// Adds the other hosts whose variables were read to `hosts_read`.
pub fn resolve(
    variables: &Arc<Variables>,
    host: HostId,
    name: &str,
    hosts_read: &mut IndexSet<HostId>,
) -> Result<Resolved, Error> {
    let Some(Value { kind, location }) = variables.find(host, name) else { return Ok(Resolved::Unset) };
    let evaluation = Arc::new(Evaluation {
        variables: variables.clone(),
        rendered: Mutex::default(),
        hosts_read: Mutex::default(),
        work: AtomicUsize::new(0),
    });
    let outcome = Scope { evaluation: evaluation.clone(), host, depth: 0 }.resolve(kind);
    let others = std::mem::take(&mut *lock(&evaluation.hosts_read));
    hosts_read.extend(&others);
    let may_be_encrypted = others.iter().chain([&host]).any(|host| !variables.unread(*host).is_empty());
    let template_error = |why: String| location.error(format!("{name} of {} {why}", variables.tree.hosts[host].name));
    match outcome {
        Ok(kind) if kind.as_text() == Ok(OMIT) => Ok(Resolved::Unset),
        Ok(kind) => Ok(Resolved::Value(Value::new(kind, location))),
        Err(Failure::Undefined(missing)) if !may_be_encrypted => {
            Err(template_error(format!("needs {missing}, which the inventory does not set")))
        }
        Err(Failure::Undefined(_) | Failure::Encrypted) => Ok(Resolved::Encrypted(format!("{name} at {location}"))),
        Err(Failure::Invalid(why)) => Err(template_error(why)),
    }
}

#[derive(Clone, Debug)]
enum Failure {
    /// The only failure that `default()` covers.
    Undefined(String),
    Encrypted,
    /// Continues a sentence that starts with the variable's name.
    Invalid(String),
}

impl From<&str> for Failure {
    fn from(why: &str) -> Self {
        Self::Invalid(why.to_owned())
    }
}

type Outcome = Result<Kind, Failure>;

/// The state of evaluating one variable of one host.
struct Evaluation {
    variables: Arc<Variables>,
    rendered: Mutex<HashMap<(HostId, Arc<str>), Outcome>>,
    hosts_read: Mutex<IndexSet<HostId>>,
    work: AtomicUsize,
}

/// The variables as one host sees them.
#[derive(Clone)]
struct Scope {
    evaluation: Arc<Evaluation>,
    host: HostId,
    depth: usize,
}

impl Scope {
    fn variables(&self) -> &Variables {
        &self.evaluation.variables
    }

    fn of_host(&self, host: HostId) -> Self {
        Self { host, ..self.clone() }
    }

    fn add_work(&self, bytes: usize) -> Result<(), Failure> {
        if self.evaluation.work.fetch_add(STEP_COST + bytes, Ordering::Relaxed) > limits::MAX_WORK_PER_VALUE {
            return Err("takes too much work to evaluate".into());
        }
        if !self.variables().add_work(STEP_COST + bytes) {
            return Err("exceeds the limit on the expanded size of all hosts' variables".into());
        }
        Ok(())
    }

    fn check_size(&self, text: &str) -> Result<(), Failure> {
        if text.len() > limits::MAX_TEXT_BYTES {
            return Err(Failure::Invalid(format!("is longer than {} bytes", limits::MAX_TEXT_BYTES)));
        }
        self.add_work(text.len())
    }

    fn deeper(&self) -> Result<Self, Failure> {
        if self.depth > 2 * limits::MAX_NESTING {
            return Err("refers to itself, or through too many other variables".into());
        }
        Ok(Self { depth: self.depth + 1, ..self.clone() })
    }

    /// Evaluates the value, including every item of a list or a mapping.
    fn resolve(&self, kind: &Kind) -> Outcome {
        let inner = |value: &Value| Ok::<_, Failure>(Value::new(self.deeper()?.resolve(&value.kind)?, &value.location));
        match self.evaluate_scalar(kind)? {
            Kind::List(items) => Ok(Kind::List(items.iter().map(inner).collect::<Result<_, _>>()?)),
            Kind::Map(map) => {
                let mut resolved = Map::new();
                for (key, value) in map.iter() {
                    self.check_size(key)?;
                    if key.contains("{{") {
                        return Err("has a template in a key, where Ansible does not render it".into());
                    }
                    let value = inner(value)?;
                    if value.kind.as_text() != Ok(OMIT) {
                        resolved.insert(key.clone(), value);
                    }
                }
                Ok(Kind::Map(Arc::new(resolved)))
            }
            scalar => Ok(scalar),
        }
    }

    /// Renders or decrypts a scalar. The items of a list or a mapping stay as they are until they are used.
    fn evaluate_scalar(&self, kind: &Kind) -> Outcome {
        self.check_size(if let Kind::Text(text) | Kind::Unsafe(text) = kind { text } else { "" })?;
        match kind {
            Kind::Text(text) if ["{{", "{%", "{#"].iter().any(|opening| text.contains(opening)) => {
                let key = (self.host, text.clone());
                if let Some(outcome) = lock(&self.evaluation.rendered).get(&key) {
                    return outcome.clone();
                }
                let outcome = render::render(&self.deeper()?, text);
                lock(&self.evaluation.rendered).insert(key, outcome.clone());
                outcome
            }
            Kind::Encrypted(text) => {
                let plain = self.variables().vault.open(text).map_err(Failure::Invalid)?.ok_or(Failure::Encrypted)?;
                self.check_size(&plain)?;
                Ok(Kind::Unsafe(plain))
            }
            Kind::Unusable(why) => Err((*why).into()),
            other => Ok(other.clone()),
        }
    }

    /// The variable before rendering, or `None` if the host has no such variable.
    fn variable(&self, name: &str) -> Result<Option<Kind>, Failure> {
        if name.starts_with("ansible_") && (name.contains("pass") || name.ends_with("private_key")) {
            return Err("refers to a secret, which joinctl never takes from an inventory".into());
        }
        let variables = self.variables();
        let entry = &variables.tree.hosts[self.host];
        lock(&self.evaluation.hosts_read).insert(self.host);
        if let Some(error) = variables.error(self.host) {
            return Err(Failure::Invalid(format!("needs the variables of {}: {error}", entry.name)));
        }
        let text = |text: &str| Kind::Unsafe(text.into());
        let file = || variables.file_of(self.host);
        let found = match name {
            "inventory_hostname" => Some(text(&entry.name)),
            "inventory_hostname_short" => Some(text(short_name(&entry.name))),
            "inventory_file" => file().map(|file| text(&file.to_string_lossy())),
            "inventory_dir" => file().and_then(|file| Some(text(&file.parent()?.to_string_lossy()))),
            "group_names" => {
                let names = variables.group_names(self.host);
                self.add_work(names.len() * STEP_COST)?;
                Some(Kind::List(names.into_iter().map(|name| Value::new(text(name), &entry.location)).collect()))
            }
            "omit" => Some(text(OMIT)),
            _ => variables.find(self.host, name).map(|value| value.kind.clone()),
        };
        // Taking a default here would differ from Ansible.
        if found.is_none() && is_set_by_ansible(name) {
            return Err(Failure::Invalid(format!("needs {name}, which Ansible sets only while it runs")));
        }
        Ok(found)
    }
}

fn short_name(host_name: &str) -> &str {
    if host_name.parse::<IpAddr>().is_ok() { host_name } else { host_name.split('.').next().unwrap_or(host_name) }
}

/// Facts, and the variables of a play.
fn is_set_by_ansible(name: &str) -> bool {
    const OF_A_PLAY: [&str; 5] = ["inventory_dir", "inventory_file", "playbook_dir", "play_hosts", "role_path"];
    const SETTINGS: [&str; 9] =
        ["host", "port", "user", "private_key_file", "args", "common_args", "extra_args", "connection", "become"];
    let is_setting = |rest: &str| SETTINGS.contains(&rest.strip_prefix("ssh_").unwrap_or(rest));
    OF_A_PLAY.contains(&name) || name.strip_prefix("ansible_").is_some_and(|rest| !is_setting(rest))
}
