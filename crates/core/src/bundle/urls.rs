//! URLs, which carry tokens in their login, their path and their query.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use joinctl_model::redact::PLACEHOLDER;
use regex::{Captures, Regex};

use super::{is_listed, pattern};
use crate::platforms;

/// The words that the paths of public repositories, registries and health checks are made of.
const PATH_WORDS: &str = "
    aarch64 almalinux amd64 api appstream apt arch arm64 artifactory asc baseos basearch bin bookworm bootstrap cdn centos
    cni config containerd content contentdir core crb cri deb debian dists docker download el el7 el8 el9 el10 epel etc
    extras fedora gpg gz health healthz inrelease install io isv jammy k8s key keyrings keys kubeadm kubectl
    kubelet kubernetes latest linux list lists livez main master metalink mirror mirrorlist mirrors noble os packages ping
    pkgs pool ports prerelease pub readyz redacted release releases releasever repo repodata repomd repos repositories
    repository resolute rhel rocky rpm security server sh stable status stream tar trixie ubuntu updates version worker x86
    xenial xml yum";
/// What follows these is a Kubernetes object or an image, which a rule or a reader needs by name.
const NAMED_PATHS: [&str; 3] = ["/api/v1/", "/apis/", "/v2/"];
const MAX_PRIVATE_PATHS: usize = 500;

static URL: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?i-u:https?)://[^\s"'<>\\]*[^\s"'<>\\,.;:)\]]"#));

/// The scheme with `://`, whether there is a login, and what follows the login.
fn split(url: &str) -> (&str, bool, &str) {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |end| end + "://".len()));
    // A password may hold any character, so the last `@` ends it, unless that starts an image's digest.
    let login =
        rest.rmatch_indices('@').map(|(at, _)| rest.split_at(at + 1).1).find(|host| !host.starts_with("sha256:"));
    (scheme, login.is_some(), login.unwrap_or(rest))
}

fn join(scheme: &str, login: Option<&str>, place: &str) -> String {
    format!("{scheme}{}{place}", login.map(|login| format!("{login}@")).unwrap_or_default())
}

/// The user's name goes too, since some servers take a token there.
pub fn without_login(url: &str) -> String {
    let (scheme, has_login, place) = split(url);
    join(scheme, has_login.then_some(PLACEHOLDER), place)
}

/// With no login or query, and only the listed words and versions of its path.
pub fn public(url: &str) -> String {
    let (scheme, has_login, place) = split(url);
    join(scheme, has_login.then_some(PLACEHOLDER), &public_place(place))
}

fn split_host(place: &str) -> (&str, &str) {
    place.split_at(place.find(['/', '?', '#']).unwrap_or(place.len()))
}

fn is_public_word(word: &str) -> bool {
    is_listed(PATH_WORDS, word) || platforms::ALL.iter().any(|platform| platform.url_words.contains(&word))
}

fn public_place(place: &str) -> String {
    static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"[^-_.:/${}]+"));
    let (host, rest) = split_host(place);
    let (path, query) = rest.split_at(rest.find(['?', '#']).unwrap_or(rest.len()));
    let path = WORD.replace_all(path, |word: &Captures| {
        let number = word[0].trim_start_matches('v');
        let is_version = (1..=2).contains(&number.len()) && number.bytes().all(|byte| byte.is_ascii_digit());
        if is_version || is_public_word(&word[0].to_lowercase()) { word[0].to_owned() } else { PLACEHOLDER.to_owned() }
    });
    if query.is_empty() { format!("{host}{path}") } else { format!("{host}{path}?{PLACEHOLDER}") }
}

pub fn without_logins(text: &str) -> Cow<'_, str> {
    URL.replace_all(text, |url: &Captures| without_login(&url[0]))
}

/// Makes each URL in a log public, except for the paths of Kubernetes and of registries.
pub fn all_public(text: &str) -> Cow<'_, str> {
    URL.replace_all(text, |url: &Captures| {
        let (_, path) = split_host(split(&url[0]).2);
        if NAMED_PATHS.iter().any(|start| path.starts_with(start)) { without_login(&url[0]) } else { public(&url[0]) }
    })
}

/// The paths in a host's settings that are not public. Logs and probes repeat them, and must change in the same way,
/// or a saved probe would no longer be found for its setting.
#[derive(Default)]
pub struct PrivatePaths(Vec<(String, String)>);

impl PrivatePaths {
    pub fn in_texts<'a>(texts: impl Iterator<Item = &'a str>) -> Self {
        let places = texts.flat_map(|text| URL.find_iter(text)).map(|url| split(url.as_str()).2);
        let places = places.flat_map(|place| [place, place.split('?').next().unwrap_or(place)]);
        let places: BTreeSet<&str> = places.map(|place| place.trim_end_matches('/')).collect();
        // In reverse order, a path comes before those that it starts with.
        let pairs = places.into_iter().rev().map(|place| (place.to_owned(), public_place(place)));
        Self(pairs.filter(|(private, public)| private != public).take(MAX_PRIVATE_PATHS).collect())
    }

    pub fn hide(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (private, public) in &self.0 {
            let mut parts = text.split(private.as_str());
            let start = parts.next().unwrap_or_default().to_owned();
            text = parts.fold(start, |done, rest| {
                let is_longer_word = rest.starts_with(|next: char| next.is_ascii_alphanumeric());
                done + if is_longer_word { private } else { public } + rest
            });
        }
        text
    }
}
