//! The saved faults: a few snapshots, a patch for each fault, and one list. See tests/data/README.md.

pub mod list;
pub mod parts;
pub mod patch;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use joinctl_model::facts::Facts;

use self::list::Fault;
use self::parts::Parts;

pub const LIST: &str = "tests/data/faults.txt";
pub const PATCHES: &str = "tests/data/faults";
pub const SNAPSHOTS: &str = "tests/data/snapshots";

pub static FAULTS: LazyLock<Vec<Fault>> = LazyLock::new(|| list::parse(&read(LIST)));

static BASES: LazyLock<BTreeMap<String, Parts>> = LazyLock::new(read_snapshots);

/// A copy that the test may change. Each fault is put together only once.
pub fn facts(name: &str) -> Facts {
    static LOADED: LazyLock<BTreeMap<&str, (&Fault, OnceLock<Facts>)>> =
        LazyLock::new(|| FAULTS.iter().map(|fault| (fault.name.as_str(), (fault, OnceLock::new()))).collect());
    let (fault, loaded) = LOADED.get(name).unwrap_or_else(|| panic!("{LIST} does not list {name}"));
    loaded.get_or_init(|| load(fault)).clone()
}

fn load(fault: &Fault) -> Facts {
    let name = &fault.name;
    let base = BASES.get(&fault.snapshot).unwrap_or_else(|| panic!("{name}: no snapshot is called {}", fault.snapshot));
    let patch = if *name == fault.snapshot { String::new() } else { read(patch_path(name)) };
    let facts = patch::apply(base, &patch).and_then(|parts| parts::to_facts(&parts));
    facts.unwrap_or_else(|error| panic!("{name}: {error}"))
}

pub fn read_snapshots() -> BTreeMap<String, Parts> {
    let snapshots = files_in(SNAPSHOTS, "txt").into_iter();
    snapshots.map(|(name, path)| (name, parts::parse(&read(path)))).collect()
}

pub fn patch_path(name: &str) -> PathBuf {
    Path::new(PATCHES).join(format!("{name}.patch"))
}

/// Each by its name without the extension.
pub fn files_in(folder: impl AsRef<Path>, extension: &str) -> BTreeMap<String, PathBuf> {
    let folder = folder.as_ref();
    let entries = std::fs::read_dir(folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    entries
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|found| found == extension))
        .map(|path| (path.file_stem().unwrap().to_string_lossy().into_owned(), path))
        .collect()
}

pub fn read(path: impl AsRef<Path>) -> String {
    let path = path.as_ref();
    std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}
