//! A closer look at one part of a host, and what that look recorded.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

const MAX_VALUES: usize = 600;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Inspection {
    /// What every new pod needs. It is the only inspection of a node on which nothing fails.
    Prerequisites {
        folders: Vec<String>,
        plugins: Vec<String>,
        /// The runtime's own programs, each with the flag that prints its version.
        trials: Vec<(String, String)>,
        runtime_pid: Option<u32>,
        kubelet_pid: Option<u32>,
    },
    /// What an error names. Nothing is run, and no content is recorded.
    Files {
        paths: Vec<String>,
        programs: Vec<String>,
        runtime_pid: Option<u32>,
    },
    Unit(String),
    /// The kernel's limits, its recent complaints, and the audit log's denials.
    System,
    Network(Vec<RouteQuery>),
    /// The addresses and default routes of pods' network namespaces.
    Sandboxes(Vec<String>),
    /// The settings that are compared between nodes.
    Settings,
    /// The files and packages that changed lately.
    Changes,
    /// The errors that units repeat in this boot.
    BootErrors,
}

impl Inspection {
    /// What went unchecked, if it failed.
    pub fn subject(&self) -> &'static str {
        match self {
            Self::Prerequisites { .. } => "the folders and programs that the host needs",
            Self::Files { .. } => "the files that the error names",
            Self::Unit(_) => "the details of a unit",
            Self::System => "the kernel's limits and log",
            Self::Network(_) => "the host's routing rules and devices",
            Self::Sandboxes(_) => "the pods' network namespaces",
            Self::Settings => "the host's settings",
            Self::Changes => "what has changed on the host",
            Self::BootErrors => "the errors of this boot",
        }
    }
}

/// Which route the kernel takes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RouteQuery {
    pub to: IpAddr,
    pub from: Option<IpAddr>,
    /// For a forwarded packet: the device on which it arrives.
    pub arrives_on: Option<String>,
}

impl RouteQuery {
    /// The arguments of `ip route get`, which also name its record.
    pub fn arguments(&self) -> String {
        let source = self.from.map(|source| format!(" from {source}")).unwrap_or_default();
        let device = self.arrives_on.as_ref().map(|device| format!(" iif {device}")).unwrap_or_default();
        format!("{}{source}{device}", self.to)
    }
}

/// What was recorded of one thing, such as the `unit` named `kubelet`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub kind: String,
    pub name: String,
    pub fields: BTreeMap<String, Vec<String>>,
}

impl Record {
    /// Reads lines of `KIND<tab>NAME<tab>KEY=VALUE`. A last line that was cut short is left out.
    pub fn parse(output: &str) -> Vec<Self> {
        let mut records: BTreeMap<(&str, &str), BTreeMap<String, Vec<String>>> = BTreeMap::new();
        for line in output.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
            let mut parts = line.splitn(3, '\t');
            let (Some(kind), Some(name), Some(field)) = (parts.next(), parts.next(), parts.next()) else { continue };
            let Some((key, value)) = field.split_once('=') else { continue };
            let values = records.entry((kind, name)).or_default().entry(key.to_owned()).or_default();
            if values.len() < MAX_VALUES {
                values.push(value.to_owned());
            }
        }
        let record = |((kind, name), fields): ((&str, &str), _)| Self { kind: kind.into(), name: name.into(), fields };
        records.into_iter().map(record).collect()
    }

    /// `None` for a value that is empty, too.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.all(key).last().map(str::trim).filter(|value| !value.is_empty())
    }

    pub fn all(&self, key: &str) -> impl DoubleEndedIterator<Item = &str> + use<'_> {
        self.fields.get(key).into_iter().flatten().map(String::as_str)
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        self.get(key)?.parse().ok()
    }

    pub fn is(&self, key: &str, value: &str) -> bool {
        self.get(key) == Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_of_one_thing_make_one_record_and_a_cut_line_is_dropped() {
        let records =
            Record::parse("file\t/a b\tsize=3\nnoise\nunit\tx\tlog=a=b\tc\nfile\t/a b\tmode=755\nfile\t/a b\tsize=1");
        let [file, unit] = &records[..] else { panic!("{records:?}") };
        assert_eq!((file.name.as_str(), file.number("size"), file.get("mode")), ("/a b", Some(3), Some("755")));
        assert_eq!(unit.get("log"), Some("a=b\tc"));
    }
}
