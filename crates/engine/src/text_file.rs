//! Reads a file of limited size.

use std::io::Read;
use std::path::Path;

use anyhow::ensure;
use joinctl_model::text;

pub const MAX_BYTES: u64 = 32 << 20;

pub fn read(path: &Path) -> anyhow::Result<String> {
    Ok(text::decode(&bytes(path, MAX_BYTES)?)?)
}

/// `limit` is a whole number of MiB. A device or a pipe may never end, so its size cannot be asked first.
pub fn bytes(path: &Path, limit: u64) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= limit, "it is larger than {} MiB", limit >> 20);
    Ok(bytes)
}
