//! Config files with one setting on each line.

/// The lines of a config file that say something, without a byte-order mark, comments or padding.
pub fn settings(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    lines.filter(|line| !line.is_empty() && !line.starts_with(['#', ';']))
}

/// The value of the last `key=value` line, unquoted.
pub fn setting<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let pairs = settings(text).filter_map(|line| line.split_once('='));
    pairs.filter(|(name, _)| name.trim() == key).last().map(|(_, value)| value.trim().trim_matches(['"', '\'']))
}
