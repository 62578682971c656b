//! Reads one `-i` argument.

use std::path::{Path, PathBuf};

use crate::error::{Error, Location};
use crate::files::{self, Reader};
use crate::format::{self, Variables};
use crate::key_file;
use crate::tree::Tree;

/// The last three are Kubespray's, and hold secrets and manifests.
const SKIPPED_NAMES: [&str; 6] = ["group_vars", "host_vars", "vars_plugins", "artifacts", "credentials", "patches"];
const SKIPPED_EXTENSIONS: [&str; 13] =
    ["bak", "cfg", "creds", "gpg", "md", "orig", "pyc", "pyo", "retry", "rpm", "rst", "swp", "txt"];

/// Returns the directory whose `group_vars` and `host_vars` apply.
pub fn read(path: &Path, reader: &mut Reader, tree: &mut Tree) -> Result<Option<PathBuf>, Error> {
    key_file::refuse_argument(path)?;
    if path != "-" && path.is_dir() {
        read_directory(path, 0, reader, tree)?;
        return Ok(Some(path.to_owned()));
    }
    let variables = read_file(path, reader, tree)?;
    let has_neighbours = path != "-" && variables == Variables::InAdjacentFiles;
    Ok(path.parent().filter(|_| has_neighbours).map(Path::to_owned))
}

fn read_directory(directory: &Path, depth: usize, reader: &mut Reader, tree: &mut Tree) -> Result<(), Error> {
    for path in reader.list(directory, depth)? {
        if SKIPPED_NAMES.contains(&&*files::file_name(&path)) || SKIPPED_EXTENSIONS.contains(&&*files::extension(&path))
        {
            continue;
        }
        if path.is_dir() {
            read_directory(&path, depth + 1, reader, tree)?;
        } else if path.is_file() {
            read_file(&path, reader, tree)?;
        }
    }
    Ok(())
}

fn read_file(path: &Path, reader: &mut Reader, tree: &mut Tree) -> Result<Variables, Error> {
    let location = Location::of_path(path);
    let Some(text) = reader.read_decrypted(path)? else {
        tree.unread.push(location.to_string());
        return Ok(Variables::InAdjacentFiles);
    };
    format::read(&text, &files::extension(path), &location, tree)
}
