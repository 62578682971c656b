//! Evaluates a variable that joinctl uses, and only those others that it refers to.

mod addresses;
mod engine;
mod filters;
mod objects;
mod patterns;
mod render;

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

/// What one step counts towards the limits on work, beside its bytes.
const STEP: usize = 64;
/// The value of Ansible's `omit`.
const OMIT: &str = "__omit_place_holder__";

pub enum Resolved {
    Unset,
    /// With nothing left to render.
    Value(Value),
    /// It needs a vault password, and there is none. Says where it is set.
    Encrypted(String),
}

/// `consulted` gains the other hosts whose variables were read.
pub fn resolve(
    variables: &Arc<Variables>,
    host: HostId,
    name: &str,
    consulted: &mut IndexSet<HostId>,
) -> Result<Resolved, Error> {
    let Some(Value { kind, place }) = variables.find(host, name) else { return Ok(Resolved::Unset) };
    let evaluation = Arc::new(Evaluation {
        variables: variables.clone(),
        rendered: Mutex::default(),
        consulted: Mutex::default(),
        work: AtomicUsize::new(0),
    });
    let outcome = Scope { evaluation: evaluation.clone(), host, depth: 0 }.resolve(kind);
    let others = std::mem::take(&mut *lock(&evaluation.consulted));
    consulted.extend(&others);
    let may_be_encrypted = others.iter().chain([&host]).any(|host| !variables.unread(*host).is_empty());
    let refusal = |why: String| place.error(format!("{name} of {} {why}", variables.tree.hosts[host].name));
    match outcome {
        Ok(kind) if kind.spelling() == Ok(OMIT) => Ok(Resolved::Unset),
        Ok(kind) => Ok(Resolved::Value(Value::new(kind, place))),
        Err(Failure::Undefined(missing)) if !may_be_encrypted => {
            Err(refusal(format!("needs {missing}, which the inventory does not set")))
        }
        Err(Failure::Undefined(_) | Failure::Encrypted) => Ok(Resolved::Encrypted(format!("{name} at {place}"))),
        Err(Failure::Refused(why)) => Err(refusal(why)),
    }
}

#[derive(Clone, Debug)]
enum Failure {
    /// The only failure that `default()` covers.
    Undefined(String),
    Encrypted,
    /// Continues a sentence that starts with the variable's name.
    Refused(String),
}

impl From<&str> for Failure {
    fn from(why: &str) -> Self {
        Self::Refused(why.to_owned())
    }
}

type Outcome = Result<Kind, Failure>;

/// Of one variable of one host.
struct Evaluation {
    variables: Arc<Variables>,
    rendered: Mutex<HashMap<(HostId, Arc<str>), Outcome>>,
    consulted: Mutex<IndexSet<HostId>>,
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

    fn spend(&self, bytes: usize) -> Result<(), Failure> {
        if self.evaluation.work.fetch_add(STEP + bytes, Ordering::Relaxed) > limits::WORK_PER_VALUE {
            return Err("takes too much work to evaluate".into());
        }
        if !self.variables().spend(STEP + bytes) {
            return Err("makes the variables of all hosts expand too far".into());
        }
        Ok(())
    }

    fn admit(&self, text: &str) -> Result<(), Failure> {
        if text.len() > limits::TEXT_BYTES {
            return Err(Failure::Refused(format!("is longer than {} bytes", limits::TEXT_BYTES)));
        }
        self.spend(text.len())
    }

    fn deeper(&self) -> Result<Self, Failure> {
        if self.depth > 2 * limits::NESTING {
            return Err("refers to itself, or through too many other variables".into());
        }
        Ok(Self { depth: self.depth + 1, ..self.clone() })
    }

    /// With every item of a list or a mapping.
    fn resolve(&self, kind: &Kind) -> Outcome {
        let inner = |value: &Value| Ok::<_, Failure>(Value::new(self.deeper()?.resolve(&value.kind)?, &value.place));
        match self.open(kind)? {
            Kind::List(items) => Ok(Kind::List(items.iter().map(inner).collect::<Result<_, _>>()?)),
            Kind::Map(map) => {
                let mut resolved = Map::new();
                for (key, value) in map.iter() {
                    self.admit(key)?;
                    if key.contains("{{") {
                        return Err("has a template in a key, where Ansible does not render it".into());
                    }
                    let value = inner(value)?;
                    if value.kind.spelling() != Ok(OMIT) {
                        resolved.insert(key.clone(), value);
                    }
                }
                Ok(Kind::Map(Arc::new(resolved)))
            }
            scalar => Ok(scalar),
        }
    }

    /// Renders or decrypts a scalar. The items of a list or a mapping stay as they are until they are used.
    fn open(&self, kind: &Kind) -> Outcome {
        self.admit(if let Kind::Text(text) | Kind::Verbatim(text) = kind { text } else { "" })?;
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
                let plain = self.variables().vault.open(text).map_err(Failure::Refused)?.ok_or(Failure::Encrypted)?;
                self.admit(&plain)?;
                Ok(Kind::Verbatim(plain))
            }
            Kind::Unusable(why) => Err((*why).into()),
            other => Ok(other.clone()),
        }
    }

    /// As it is written, or `None` if the host has no such variable.
    fn variable(&self, name: &str) -> Result<Option<Kind>, Failure> {
        if name.starts_with("ansible_") && (name.contains("pass") || name.ends_with("private_key")) {
            return Err("refers to a secret, which joinctl never takes from an inventory".into());
        }
        let variables = self.variables();
        let member = &variables.tree.hosts[self.host];
        lock(&self.evaluation.consulted).insert(self.host);
        if let Some(fault) = variables.fault(self.host) {
            return Err(Failure::Refused(format!("needs the variables of {}: {fault}", member.name)));
        }
        let text = |text: &str| Kind::Verbatim(text.into());
        let file = || variables.file_of(self.host);
        let found = match name {
            "inventory_hostname" => Some(text(&member.name)),
            "inventory_hostname_short" => Some(text(short(&member.name))),
            "inventory_file" => file().map(|file| text(&file.to_string_lossy())),
            "inventory_dir" => file().and_then(|file| Some(text(&file.parent()?.to_string_lossy()))),
            "group_names" => {
                let names = variables.group_names(self.host);
                self.spend(names.len() * STEP)?;
                Some(Kind::List(names.into_iter().map(|name| Value::new(text(name), &member.place)).collect()))
            }
            "omit" => Some(text(OMIT)),
            _ => variables.find(self.host, name).map(|value| value.kind.clone()),
        };
        // Taking a default here would differ from Ansible.
        if found.is_none() && is_set_by_ansible(name) {
            return Err(Failure::Refused(format!("needs {name}, which only a run of Ansible knows")));
        }
        Ok(found)
    }
}

fn short(host_name: &str) -> &str {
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
