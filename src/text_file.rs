//! Text files as people save them.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};

pub const LONGEST: u64 = 32 << 20;

pub fn read(path: &Path) -> anyhow::Result<String> {
    decode(&bytes(path, LONGEST)?)
}

/// `limit` is a whole number of MiB. A device or a pipe may never end, so its size cannot be asked first.
pub fn bytes(path: &Path, limit: u64) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= limit, "it is larger than {} MiB", limit >> 20);
    Ok(bytes)
}

/// UTF-8 or UTF-16, without a byte-order mark.
pub fn decode(bytes: &[u8]) -> anyhow::Result<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8(bytes.to_vec()).ok(),
    };
    Ok(text.context("it is not UTF-8 or UTF-16")?.trim_start_matches('\u{feff}').to_owned())
}
