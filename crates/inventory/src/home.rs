//! `~` at the start of a path.

use std::path::PathBuf;

pub fn expand_home(path: &str) -> PathBuf {
    match (path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest.trim_start_matches('/')),
        _ => path.into(),
    }
}
