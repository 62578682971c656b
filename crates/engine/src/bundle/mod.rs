//! The bundle that `dump` writes and `why --from` reads: a .tar.gz of JSON and logs.

mod read;
mod write;

use joinctl_core::bundle::{Kind, Log};
use joinctl_model::report::Report;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::read::{Saved, read};
pub(crate) use self::write::Writer;

const FORMAT: &str = "joinctl-bundle";
const VERSION: u32 = 1;
const MANIFEST: &str = "manifest.json";
const FACTS: &str = "facts.json";

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format: String,
    version: u32,
    joinctl: String,
    /// Unix seconds.
    created: i64,
    /// How many Nodes there were, in a dump of the whole cluster.
    cluster_size: Option<usize>,
    pub items: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub path: String,
    pub state: ItemState,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ItemState {
    Collected,
    Skipped,
    Failed,
    TimedOut,
}

pub(crate) struct Item {
    pub path: String,
    pub content: Result<Content, Missing>,
}

/// The writer cuts each of these down to what a bundle may hold, so there is no way to add anything whole.
pub(crate) enum Content {
    Log(Log, String),
    Objects(Kind, Vec<Value>),
    Report(Report),
}

pub(crate) struct Missing(pub ItemState, pub String);
