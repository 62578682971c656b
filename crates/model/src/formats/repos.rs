//! The files in which apt and dnf list their repositories.

use super::config_file::{setting, settings};

/// A repository that is configured and enabled on a host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Source {
    pub file: String,
    pub url: String,
    /// The keyring that apt checks it with.
    pub keyring: Option<String>,
    /// dnf's name for it.
    pub id: String,
}

impl Source {
    pub fn has_url(&self, url: &str) -> bool {
        self.url.trim_end_matches('/') == url.trim_end_matches('/')
    }

    pub fn is_kubernetes(&self) -> bool {
        ["k8s.io", "kubernetes", "/core:/stable:/"].iter().any(|word| self.url.contains(word))
    }

    /// Google's repositories for Kubernetes were removed in March 2024.
    pub fn is_retired(&self) -> bool {
        ["apt.kubernetes.io", "yum.kubernetes.io", "packages.cloud.google.com/yum/repos/kubernetes"]
            .iter()
            .any(|place| self.url.contains(place))
    }

    pub fn is_distribution(&self) -> bool {
        let name = self.file.rsplit('/').next().unwrap_or_default().to_lowercase();
        name == "sources.list"
            || ["debian", "ubuntu.", "rocky", "almalinux", "centos", "redhat", "baseos"]
                .iter()
                .any(|start| name.starts_with(start))
    }
}

/// The enabled repositories in one of apt's or dnf's files.
pub fn parse(file: &str, text: &str) -> Vec<Source> {
    let text = text.replace('\r', "");
    let entries: Vec<Source> = match file.rsplit('.').next() {
        Some("list") => settings(&text).filter_map(one_line_source).collect(),
        Some("sources") => text.split("\n\n").flat_map(deb822_sources).collect(),
        _ => text.split("\n[").filter_map(dnf_source).collect(),
    };
    entries.into_iter().map(|source| Source { file: file.to_owned(), ..source }).collect()
}

fn apt_source(url: &str, keyring: Option<&str>) -> Source {
    Source { url: url.to_owned(), keyring: keyring.map(str::to_owned), ..Source::default() }
}

pub fn one_line_source(line: &str) -> Option<Source> {
    let mut words = line.strip_prefix("deb")?.strip_prefix(char::is_whitespace)?.split([' ', '\t', '[', ']']);
    let keyring = words.clone().find_map(|word| word.strip_prefix("signed-by="));
    Some(apt_source(words.find(|word| word.contains(":/") && !word.contains('='))?, keyring))
}

fn deb822_sources(stanza: &str) -> Vec<Source> {
    let field = |key: &str| {
        let mut pairs = settings(stanza).filter_map(|line| line.split_once(':'));
        pairs.find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value.trim())
    };
    let keyring = field("Signed-By").filter(|value| value.starts_with('/'));
    let urls = field("URIs").filter(|_| field("Enabled") != Some("no")).unwrap_or_default();
    urls.split_whitespace().map(|url| apt_source(url, keyring)).collect()
}

fn dnf_source(section: &str) -> Option<Source> {
    let id = settings(section).next()?.trim_matches(['[', ']']);
    let url = ["baseurl", "mirrorlist", "metalink"].iter().find_map(|key| setting(section, key))?;
    (!matches!(setting(section, "enabled"), Some("0" | "false" | "no"))).then(|| Source {
        url: url.to_owned(),
        id: id.to_owned(),
        ..Source::default()
    })
}
