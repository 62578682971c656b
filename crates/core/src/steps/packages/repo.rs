//! The package repositories that a node needs.

use joinctl_model::formats::os::{Family, Os};
use joinctl_model::formats::version::Version;
use joinctl_model::spec::Egress;

#[derive(Clone, Debug, PartialEq)]
pub struct Repo {
    /// Also the name of the files that `add` writes for it.
    pub name: &'static str,
    pub url: String,
    pub key_url: String,
    /// What follows the URL in an apt source.
    pub suite: String,
}

impl Repo {
    pub fn kubernetes(family: Family, version: Version, egress: &Egress) -> Self {
        let url = egress.kubernetes_repo(family, version);
        let key = if family == Family::Apt { "Release.key" } else { "repodata/repomd.xml.key" };
        Self { name: "kubernetes", key_url: format!("{url}{key}"), url, suite: "/".to_owned() }
    }

    pub fn is_kubernetes(&self) -> bool {
        self.name == "kubernetes"
    }

    pub fn docker(os: &Os, egress: &Egress) -> Self {
        let distribution = if ["rocky", "almalinux"].contains(&os.id.as_str()) { "centos" } else { &os.id };
        let base = format!("{}/linux/{distribution}", egress.docker_repo());
        let (url, suite) = match os.code_name() {
            Some(code_name) => (base.clone(), format!("{code_name} stable")),
            None => (format!("{base}/{}/$basearch/stable", os.release), String::new()),
        };
        Self { name: "docker", url, key_url: format!("{base}/gpg"), suite }
    }
}
