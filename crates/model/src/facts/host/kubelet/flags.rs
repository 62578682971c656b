//! A command line's flags.

use std::collections::BTreeMap;

pub(in crate::facts::host) type Flags = BTreeMap<String, String>;

/// The last `--name=value` or `--name value` wins, and a flag with no value is a switch.
pub(super) fn of_words(words: &[impl AsRef<str>]) -> Flags {
    let mut flags = Flags::new();
    let mut words = words.iter().map(|word| word.as_ref().trim_matches(['"', '\''])).peekable();
    while let Some(word) = words.next() {
        let Some(flag) = word.strip_prefix("--") else { continue };
        let (name, value) = match flag.split_once('=') {
            Some(pair) => pair,
            None => (flag, words.next_if(|next| !next.starts_with('-')).unwrap_or("true")),
        };
        flags.insert(name.replace('_', "-"), value.trim_matches(['"', '\'']).to_owned());
    }
    flags
}

pub(in crate::facts::host) fn of_command(command: &str) -> Flags {
    of_words(&command.split_whitespace().collect::<Vec<_>>())
}
