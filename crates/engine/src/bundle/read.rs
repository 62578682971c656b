//! Reads a bundle one entry at a time, within limits. Nothing is unpacked to disk.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use joinctl_model::facts::Facts;
use serde::Deserialize;

use super::{FACTS, FORMAT, ItemState, MANIFEST, Manifest, VERSION};

const MIB: u64 = 1 << 20;
const MAX_MANIFEST_BYTES: u64 = 16 * MIB;
const MAX_ENTRIES: usize = 200_000;
const MAX_HOSTS: usize = 10_000;
const MAX_ENTRY_BYTES: u64 = 128 * MIB;
const MAX_KEPT_BYTES: u64 = 1024 * MIB;
const MAX_ARCHIVE_BYTES: u64 = 8192 * MIB;
const DAMAGED: &str = "it is cut short or damaged, or is not a .tar.gz";

pub struct Saved {
    pub hosts: Vec<Facts>,
    pub cluster_size: Option<usize>,
}

/// The part of a manifest that every version has.
#[derive(Deserialize)]
struct Header {
    format: String,
    version: u64,
}

pub fn read(file: &Path) -> anyhow::Result<Saved> {
    let opened = std::fs::File::open(file).map_err(anyhow::Error::new);
    opened
        .and_then(|opened| parse(BufReader::new(opened)))
        .with_context(|| format!("cannot read the bundle {}", file.display()))
}

fn parse(mut input: impl BufRead) -> anyhow::Result<Saved> {
    ensure!(input.fill_buf()?.starts_with(&[0x1f, 0x8b]), "it is not a .tar.gz; for a log, use `joinctl explain`");
    let entries = wanted_entries(flate2::read::MultiGzDecoder::new(input))?;
    let manifest = manifest(entries.get(MANIFEST).map_or(&[], Vec::as_slice))?;
    let listed = manifest.items.iter().filter(|item| item.state == ItemState::Collected && item.path.ends_with(FACTS));
    let mut seen = BTreeSet::new();
    for item in listed.clone() {
        ensure!(seen.insert(&item.path), "its manifest lists {} more than once", item.path);
    }
    let hosts = listed.map(|item| {
        let bytes = entries.get(&item.path).with_context(|| format!("{} is missing from it", item.path))?;
        ensure!(!is_too_dense(bytes), "{} has more values than facts of its size can have", item.path);
        serde_json::from_slice(bytes).with_context(|| format!("{} is damaged", item.path))
    });
    Ok(Saved { hosts: hosts.collect::<anyhow::Result<_>>()?, cluster_size: manifest.cluster_size })
}

fn manifest(bytes: &[u8]) -> anyhow::Result<Manifest> {
    let header = serde_json::from_slice::<Header>(bytes).ok().filter(|header| header.format == FORMAT);
    let version = header.context("`joinctl dump` did not write it: it has no manifest of joinctl's")?.version;
    ensure!(version == u64::from(VERSION), "it has format version {version}, and this joinctl reads version {VERSION}");
    serde_json::from_slice(bytes).context("its manifest is damaged")
}

/// `{}` takes three bytes in a list, and hundreds in memory as a Node. So a limit on bytes alone does not bound memory.
fn is_too_dense(json: &[u8]) -> bool {
    const ALWAYS_ALLOWED: usize = 100_000;
    const BYTES_PER_VALUE: usize = 10;
    const VALUES_PER_OBJECT: usize = 4;
    let mut values = 0;
    let mut is_quoted = false;
    let mut bytes = json.iter().enumerate();
    while let Some((index, byte)) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => is_quoted = !is_quoted,
            b',' | b'[' | b'{' if !is_quoted => {
                values += if *byte == b'{' { VALUES_PER_OBJECT } else { 1 };
                if values > ALWAYS_ALLOWED + index / BYTES_PER_VALUE {
                    return true;
                }
            }
            _ => {}
        }
    }
    false
}

/// By their paths within the bundle, also when someone has unpacked it and packed the folder again.
fn wanted_entries(input: impl Read) -> anyhow::Result<BTreeMap<String, Vec<u8>>> {
    let mut archive = tar::Archive::new(input);
    let mut entries = BTreeMap::new();
    let mut kept = 0;
    // Raw, because tar would read a long name whole, however long it says that it is.
    let mut long_name = None;
    for (index, entry) in archive.entries().context(DAMAGED)?.raw(true).enumerate() {
        ensure!(index < MAX_ENTRIES, "it has over {MAX_ENTRIES} entries");
        let mut entry = entry.context(DAMAGED)?;
        ensure!(
            entry.raw_file_position().saturating_add(entry.size()) <= MAX_ARCHIVE_BYTES,
            "it unpacks to over {} MiB",
            MAX_ARCHIVE_BYTES / MIB
        );
        if entry.header().entry_type().is_gnu_longname() {
            let mut name = String::new();
            entry.take(4096).read_to_string(&mut name).context(DAMAGED)?;
            long_name = Some(name.trim_end_matches('\0').to_owned());
            continue;
        }
        let path = long_name.take().unwrap_or_else(|| String::from_utf8_lossy(&entry.path_bytes()).into_owned());
        let inner = match path.rsplit('/').next() {
            Some(MANIFEST) => MANIFEST,
            Some(FACTS) => path.rfind("hosts/").and_then(|start| path.get(start..)).unwrap_or(&path),
            _ => continue,
        };
        ensure!(
            inner != MANIFEST || entry.size() <= MAX_MANIFEST_BYTES,
            "its manifest is over the limit of {} MiB",
            MAX_MANIFEST_BYTES / MIB
        );
        ensure!(entries.len() <= MAX_HOSTS, "it has over {MAX_HOSTS} hosts");
        kept += entry.size();
        if entry.size() > MAX_ENTRY_BYTES || kept > MAX_KEPT_BYTES {
            bail!(
                "its facts are over the limit of {} MiB for a host, or {} MiB in all",
                MAX_ENTRY_BYTES / MIB,
                MAX_KEPT_BYTES / MIB
            );
        }
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).context(DAMAGED)?;
        entries.insert(inner.to_owned(), bytes);
    }
    // gzip checks its sum only at the very end.
    std::io::copy(&mut archive.into_inner().take(MIB), &mut std::io::sink()).context(DAMAGED)?;
    Ok(entries)
}
