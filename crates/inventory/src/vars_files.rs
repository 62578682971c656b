//! One `group_vars` or `host_vars` directory.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{Error, Location};
use crate::files::{self, Reader};
use crate::value::{Map, yaml};

/// In the order that Ansible tries them. It reads only the first that exists.
const EXTENSIONS: [&str; 4] = ["", "yml", "yaml", "json"];

pub struct VarsFiles {
    /// By the name of the group or host, each with the position of its extension.
    paths: HashMap<String, (usize, PathBuf)>,
    loaded: HashMap<String, Loaded>,
}

/// The variables of one group or host.
#[derive(Default)]
pub struct Loaded {
    pub variables: Arc<Map>,
    /// The files that are encrypted, when there is no password.
    pub unread: Vec<String>,
    /// This error affects only the hosts that these variables apply to.
    pub error: Option<Error>,
}

impl VarsFiles {
    pub fn open(directory: &Path, reader: &mut Reader) -> Result<Self, Error> {
        let mut paths = HashMap::new();
        let mut offer = |name: String, rank: usize, path: &PathBuf| {
            if paths.get(&name).is_none_or(|(best, _)| rank <= *best) {
                paths.insert(name, (rank, path.clone()));
            }
        };
        for path in if directory.is_dir() { reader.list(directory, 0)? } else { Vec::new() } {
            offer(files::file_name(&path), 0, &path);
            if let Some(rank) = EXTENSIONS.iter().position(|extension| *extension == files::extension(&path)) {
                offer(files::file_name(&path.with_extension("")), rank, &path);
            }
        }
        Ok(Self { paths, loaded: HashMap::new() })
    }

    /// Reads on first use, so that a file for a group without hosts can do no harm.
    pub fn of(&mut self, name: &str, reader: &mut Reader) -> Option<&Loaded> {
        if let Some((_, path)) = self.paths.remove(name) {
            let mut loaded = Loaded::default();
            loaded.error = load(&path, 0, reader, &mut loaded).err();
            self.loaded.insert(name.to_owned(), loaded);
        }
        self.loaded.get(name)
    }
}

fn load(path: &Path, depth: usize, reader: &mut Reader, loaded: &mut Loaded) -> Result<(), Error> {
    if path.is_dir() {
        for entry in reader.list(path, depth)? {
            let extension = files::extension(&entry);
            if extension.is_empty() || (EXTENSIONS.contains(&&*extension) && !entry.is_dir()) {
                load(&entry, depth + 1, reader, loaded)?;
            }
        }
    } else if path.is_file() {
        let location = Location::of_path(path);
        let Some(text) = reader.read_decrypted(path)? else {
            loaded.unread.push(location.to_string());
            return Ok(());
        };
        let found = yaml::parse(&text, &location)?.as_map("a file of variables")?;
        Arc::make_mut(&mut loaded.variables).extend(Arc::unwrap_or_clone(found));
    }
    Ok(())
}
