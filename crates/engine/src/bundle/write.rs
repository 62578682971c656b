//! Writes a bundle. Nothing reaches the disk before it has been cut down and redacted.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use anyhow::{Context, ensure};
use flate2::write::GzEncoder;
use joinctl_core::bundle::{self, Filter};
use joinctl_model::facts::Facts;
use joinctl_model::redact;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{Content, Entry, FACTS, FORMAT, Item, ItemState, MANIFEST, Manifest, Missing, VERSION};
use crate::clock;

pub struct Writer {
    path: PathBuf,
    /// Private to its owner, and given its name only once it is whole.
    archive: Mutex<tar::Builder<GzEncoder<NamedTempFile>>>,
    entries: Mutex<Vec<Entry>>,
    hosts: AtomicUsize,
    error: Mutex<io::Result<()>>,
}

impl Writer {
    pub fn create(wanted: Option<&Path>) -> anyhow::Result<Self> {
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(['-', ':'], "");
        let path = match wanted.filter(|path| !path.is_dir()) {
            Some(file) => file.to_owned(),
            None => {
                let name = |count| {
                    wanted.unwrap_or(Path::new("")).join(format!(
                        "joinctl-{time}{}.tar.gz",
                        if count == 1 { String::new() } else { format!("-{count}") }
                    ))
                };
                (1..100).map(name).find(|path| !path.exists()).unwrap_or_else(|| name(1))
            }
        };
        ensure!(!path.exists(), "{} exists already", path.display());
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let file =
            NamedTempFile::with_prefix_in(".joinctl-", folder).map_err(|error| error.kind()).map_err(io::Error::from);
        let file = file.with_context(|| format!("cannot write in {}", folder.display()))?;
        let archive = Mutex::new(tar::Builder::new(GzEncoder::new(file, flate2::Compression::default())));
        Ok(Self { path, archive, entries: Mutex::default(), hosts: AtomicUsize::new(0), error: Mutex::new(Ok(())) })
    }

    /// A new folder, for one host's items.
    pub fn host_folder(&self, target: &str) -> String {
        let number = self.hosts.fetch_add(1, Ordering::Relaxed) + 1;
        let name: String =
            target.chars().map(|c| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' }).collect();
        format!("hosts/{number}-{name}")
    }

    /// Saves a host's facts and items, and returns the facts as `why --from` will read them.
    pub fn add_host(&self, folder: &str, facts: &Facts, items: Vec<Item>) -> Option<Facts> {
        let filter = Filter::new(facts);
        let saved = filter.facts(facts);
        let text = saved.as_ref().map(|saved| format!("{saved:#}\n"));
        self.record(format!("{folder}/{FACTS}"), text.map_err(|error| Missing(ItemState::Failed, error.to_string())));
        items.into_iter().for_each(|item| self.add_through(&filter, item));
        serde_json::from_value(saved.ok()?).ok()
    }

    /// For an item that belongs to no host.
    pub fn add(&self, item: Item) {
        self.add_through(&Filter::default(), item);
    }

    fn add_through(&self, filter: &Filter, Item { path, content }: Item) {
        let text = content.map(|content| match content {
            Content::Log(kind, text) => filter.log(kind, &text),
            Content::Objects(kind, objects) => {
                let items: Vec<Value> = objects.iter().map(|object| bundle::object(kind, object)).collect();
                format!("{:#}\n", json!({"items": items}))
            }
            Content::Report(report) => format!("{:#}\n", json!(report)),
        });
        self.record(path, text);
    }

    fn record(&self, path: String, text: Result<String, Missing>) {
        let (state, reason) = match text {
            Ok(text) => (self.append(&path, &text), None),
            Err(Missing(state, reason)) => (state, Some(redact::text(reason.trim()))),
        };
        self.entries.lock().push(Entry { path, state, reason });
    }

    fn append(&self, path: &str, text: &str) -> ItemState {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(clock::now().unsigned_abs());
        if let Err(error) = self.archive.lock().append_data(&mut header, path, text.as_bytes()) {
            *self.error.lock() = Err(error);
        }
        ItemState::Collected
    }

    pub fn finish(self, cluster_size: Option<usize>) -> anyhow::Result<(PathBuf, Manifest)> {
        let joinctl = env!("CARGO_PKG_VERSION").to_owned();
        let manifest = Manifest {
            format: FORMAT.to_owned(),
            version: VERSION,
            joinctl,
            created: clock::now(),
            cluster_size,
            items: std::mem::take(&mut self.entries.lock()),
        };
        self.append(MANIFEST, &serde_json::to_string_pretty(&manifest)?);
        self.error.into_inner()?;
        let mut file = self.archive.into_inner().into_inner()?.finish()?;
        file.flush()?;
        file.persist_noclobber(&self.path)?;
        Ok((self.path, manifest))
    }
}
