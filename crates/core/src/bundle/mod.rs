//! What goes into a bundle. Files, sections, flags and objects are cut down to listed fields, and whatever is not on
//! a list is left out. Logs are free text, so they lose the parts in which programs repeat their input.
//!
//! The result reads like the original, so the same rules and parsers work on it. A rule that needs a new field must
//! add it to a list here.

mod cluster;
mod fields;
mod files;
mod flags;
mod host;
mod log_fields;
mod logs;
mod objects;
mod toml;
mod urls;

use std::sync::Arc;

use joinctl_model::facts::Facts;
use joinctl_model::facts::host::Section;
use joinctl_model::facts::inspection::Inspection;
use joinctl_model::facts::probe::{Probe, ProbeResult};
use joinctl_model::redact;
use regex::Regex;
use serde_json::Value;

pub use self::objects::{Kind, object};
use self::urls::PrivatePaths;

/// Fields of the facts whose text another program wrote.
const MESSAGES: [&str; 3] = ["message", "failure", "fault"];
const LOGS: [&str; 2] = ["log", "failed_step"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Log {
    /// The journal of a service, or the log of a pod.
    Service,
    /// The output of user data, an installer or a console, where any URL may be a private download.
    Boot,
}

/// Prepares what is saved of one machine. The default is for logs that belong to no machine.
#[derive(Default)]
pub struct Filter {
    private_paths: PrivatePaths,
}

impl Filter {
    pub fn new(facts: &Facts) -> Self {
        let settings = facts.host.iter().flat_map(|host| {
            let sections =
                [Section::RuntimeConfig, Section::Processes].into_iter().filter_map(|section| host.section(section));
            host.files.values().map(String::as_str).chain(sections)
        });
        let links = facts.intent.links.iter().map(|link| link.url.as_str());
        Self { private_paths: PrivatePaths::in_texts(settings.chain(links)) }
    }

    /// As JSON that reads back as `Facts`.
    pub fn facts(&self, facts: &Facts) -> serde_json::Result<Value> {
        let mut kept = facts.clone();
        if let Ok(host) = &mut kept.host {
            *host = host::own(host);
        }
        if let Ok(cluster) = &mut kept.cluster {
            cluster::trim(Arc::make_mut(cluster));
        }
        for (probe, result) in &mut kept.probe_results {
            trim_result(probe, result);
        }
        let mut value = serde_json::to_value(kept)?;
        self.clean_strings("", &mut value);
        Ok(value)
    }

    pub fn log(&self, kind: Log, text: &str) -> String {
        self.clean(&logs::trim(kind, text))
    }

    fn clean(&self, text: &str) -> String {
        redact::text(&self.private_paths.hide(text))
    }

    fn clean_strings(&self, key: &str, value: &mut Value) {
        match value {
            Value::String(text) if MESSAGES.contains(&key) => *text = self.clean(&logs::message(text)),
            Value::String(text) if LOGS.contains(&key) => *text = self.log(Log::Service, text),
            Value::String(text) => *text = self.clean(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.clean_strings(key, item)),
            Value::Object(fields) => {
                for (name, field) in fields {
                    self.clean_strings(if name == "Ok" { key } else { name }, field);
                }
            }
            _ => {}
        }
    }
}

fn trim_result(probe: &mut Probe, result: &mut ProbeResult) {
    if let Probe::Link { link_probe, .. } = probe {
        link_probe.proxy = link_probe.proxy.as_deref().map(urls::without_login);
    }
    match (probe, result) {
        (_, ProbeResult::Peer(peer)) => *peer = Arc::new(host::peer(peer)),
        (_, ProbeResult::Link(link_result)) => {
            for redirect in link_result.legs.iter_mut().skip(1) {
                redirect.url = urls::public(&redirect.url);
            }
        }
        (Probe::Record { .. }, _) => {}
        (Probe::Inspect { inspection: Inspection::BootErrors, .. }, ProbeResult::Inspected(records)) => {
            for line in records.iter_mut().filter_map(|record| record.fields.get_mut("log")).flatten() {
                *line = logs::trim(Log::Boot, line);
            }
        }
        (Probe::AptSource { .. } | Probe::Console(_), ProbeResult::Output(text)) => {
            *text = logs::trim(Log::Boot, text);
        }
        (_, ProbeResult::Output(text)) => *text = logs::trim(Log::Service, text),
        _ => {}
    }
}

/// The lists in this module are words with white space between them.
fn is_listed(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}

/// Each line that `keep` returns, with a line break after it.
fn kept_lines<'a>(text: &'a str, keep: impl FnMut(&'a str) -> Option<String>) -> String {
    text.trim_start_matches('\u{feff}').lines().filter_map(keep).map(|line| line + "\n").collect()
}

#[expect(clippy::expect_used, reason = "the patterns are constants, and the tests compile them all")]
fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}
