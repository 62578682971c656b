//! Reads files and directories, within the limits.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{Error, Location};
use crate::vault::{self, Vault};
use crate::{limits, text};

/// Counts what has been read, so that the limits hold for all files together.
#[derive(Default)]
pub struct Reader {
    bytes: usize,
    files: usize,
    pub vault: Vault,
}

impl Reader {
    pub fn new(vault: Vault) -> Self {
        Self { vault, bytes: 0, files: 0 }
    }

    /// `None` when the file is encrypted and there is no password.
    pub fn read_decrypted(&mut self, path: &Path) -> Result<Option<Arc<str>>, Error> {
        let text = self.read(path)?;
        if !vault::is_encrypted(&text) {
            return Ok(Some(text.into()));
        }
        self.vault.open(&text).map_err(|why| Location::of_path(path).error(format!("this file {why}")))
    }

    pub fn read(&mut self, path: &Path) -> Result<String, Error> {
        let location = Location::of_path(path);
        let room = (limits::MAX_TOTAL_MEBIBYTES << 20).saturating_sub(self.bytes);
        let mut bytes = Vec::new();
        let mut fill = |input: &mut dyn Read| input.take(room as u64 + 1).read_to_end(&mut bytes);
        let outcome =
            if path == "-" { fill(&mut io::stdin()) } else { File::open(path).and_then(|mut file| fill(&mut file)) };
        outcome.map_err(|error| location.error(format!("joinctl cannot read it: {error}")))?;
        if bytes.len() > room {
            return Err(location.error(format!("the inventory is larger than {} MiB", limits::MAX_TOTAL_MEBIBYTES)));
        }
        self.bytes += bytes.len();
        text::decode(&bytes).map_err(|error| location.error(format!("joinctl cannot read it: {error}")))
    }

    /// A directory's entries in order of name, without hidden files and editors' backups.
    pub fn list(&mut self, directory: &Path, depth: usize) -> Result<Vec<PathBuf>, Error> {
        let location = Location::of_path(directory);
        if depth > limits::MAX_NESTING {
            return Err(location.error(format!("directories nest deeper than {} levels", limits::MAX_NESTING)));
        }
        let unreadable = |error| location.error(format!("joinctl cannot read it: {error}"));
        let mut paths = Vec::new();
        for entry in fs::read_dir(directory).map_err(unreadable)? {
            self.files += 1;
            if self.files > limits::MAX_FILES {
                return Err(location.error(format!("the inventory has more than {} files", limits::MAX_FILES)));
            }
            let path = entry.map_err(unreadable)?.path();
            let name = file_name(&path);
            if !name.starts_with('.') && !name.ends_with('~') {
                paths.push(path);
            }
        }
        paths.sort();
        Ok(paths)
    }
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// In lower case, and empty when there is none.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}
