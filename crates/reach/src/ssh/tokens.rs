//! Expands the `%h`, `~` and `${NAME}` that `ssh -G` leaves in its output.

use std::path::PathBuf;
use std::sync::LazyLock;

use nix::unistd::{User, gethostname, getuid};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::settings::HostSettings;
use crate::util::hex;

pub struct Account {
    pub name: String,
    pub home: PathBuf,
}

/// OpenSSH goes by the password database, not by `$HOME`.
pub static ACCOUNT: LazyLock<Account> = LazyLock::new(|| match User::from_uid(getuid()) {
    Ok(Some(user)) => Account { name: user.name, home: user.dir },
    _ => Account {
        name: std::env::var("USER").unwrap_or_else(|_| "root".into()),
        home: std::env::home_dir().unwrap_or_default(),
    },
});

fn token(letter: char, settings: &HostSettings) -> Option<String> {
    let this_host = || gethostname().map(|name| name.to_string_lossy().into_owned()).unwrap_or_default();
    Some(match letter {
        '%' => "%".into(),
        'h' => settings.hostname.clone(),
        'n' => settings.alias.clone(),
        'p' => settings.port.to_string(),
        'r' => settings.user.clone(),
        'k' => settings.host_key_alias.clone().unwrap_or_else(|| settings.alias.clone()),
        'j' => settings.proxy_jump.clone().unwrap_or_default(),
        'd' => ACCOUNT.home.to_string_lossy().into_owned(),
        'u' => ACCOUNT.name.clone(),
        'i' => getuid().to_string(),
        'l' => this_host(),
        'L' => this_host().split('.').next().unwrap_or_default().to_owned(),
        'C' => hex(digest(&SHA1_FOR_LEGACY_USE_ONLY, expand("%l%h%p%r%j", settings).as_bytes()).as_ref()),
        _ => return None,
    })
}

pub fn expand(text: &str, settings: &HostSettings) -> String {
    let mut expanded = String::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let value = chars.clone().next().filter(|_| c == '%').and_then(|letter| token(letter, settings));
        match value {
            Some(value) => {
                chars.next();
                expanded.push_str(&value);
            }
            None => expanded.push(c),
        }
    }
    expanded
}

pub fn expand_path(text: &str, settings: &HostSettings) -> PathBuf {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${")
        && let Some((name, after)) = after.split_once('}')
    {
        expanded.push_str(&expand(before, settings));
        expanded.push_str(&std::env::var(name).unwrap_or_default());
        rest = after;
    }
    expanded.push_str(&expand(rest, settings));
    expand_home(PathBuf::from(expanded))
}

pub fn expand_home(path: PathBuf) -> PathBuf {
    let home = match path.iter().next().and_then(|first| first.to_str()?.strip_prefix('~')) {
        Some("") => Some(ACCOUNT.home.clone()),
        Some(name) => User::from_name(name).ok().flatten().map(|user| user.dir),
        None => None,
    };
    match home {
        Some(home) => home.iter().chain(path.iter().skip(1)).collect(),
        None => path,
    }
}
