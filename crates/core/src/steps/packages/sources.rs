//! Adds a repository to the file that has its name. What else is in that file stays, or is commented out.

use joinctl_model::facts::host::Host;
use joinctl_model::formats::config_file::setting;
use joinctl_model::formats::repos;
use joinctl_model::shell::call;
use url::Url;

use super::repo::Repo;
use crate::steps::files;

const DNF_HOLD: &str = "exclude=kubelet kubeadm kubectl cri-tools kubernetes-cni";

pub(super) fn add_to_apt(host: Option<&Host>, repo: &Repo, keyring: &str) -> String {
    let path = format!("/etc/apt/sources.list.d/{}.list", repo.name);
    let old = host.and_then(|host| host.file(&path));
    let own_start = format!("deb [signed-by={keyring}] ");
    let is_own = |line: &&str| {
        line.strip_prefix(&own_start)
            .is_some_and(|rest| rest.ends_with(&format!(" {}", repo.suite)) && !rest.contains('@'))
    };
    // CRI-O's repository was once on pkgs.k8s.io too.
    let is_superseded = |line: &str| {
        repos::one_line_source(line.trim())
            .is_some_and(|source| repo.is_kubernetes() && source.is_kubernetes() && !source.url.contains("cri-o"))
    };
    let others = old.unwrap_or_default().lines().filter(|line| !is_own(line) || line.contains("cri-o"));
    let kept: String = others.map(|line| format!("{}{line}\n", if is_superseded(line) { "# " } else { "" })).collect();
    files::edit(&path, old, &format!("{kept}{own_start}{} {}\n", repo.url, repo.suite))
}

pub(super) fn add_to_dnf(host: Option<&Host>, repo: &Repo) -> String {
    let Repo { name, url, key_url, .. } = repo;
    let path = format!("/etc/yum.repos.d/{name}.repo");
    let old = host.and_then(|host| host.file(&path));
    let mut file = RepoFile::new(old.unwrap_or_default());
    let origin = |url: &str| Url::parse(url).ok().map(|url| url.origin());
    // A password or a certificate in the old section was meant for the old server.
    if setting(&file.section(name).join("\n"), "baseurl").and_then(origin) != origin(url) {
        file.comment_out(name);
        file.lines.extend([format!("[{name}]"), format!("name={name}")]);
    }
    for line in [format!("baseurl={url}"), "enabled=1".to_owned(), format!("gpgkey={key_url}")] {
        file.set(name, line);
    }
    file.set_if_absent(name, "gpgcheck=1");
    if repo.is_kubernetes() {
        file.set_if_absent(name, DNF_HOLD);
    }
    // The metadata of another minor may be cached under the same name.
    files::edit(&path, old, &file.text()) + &call("clear_dnf_cache", [name])
}

/// The command that keeps an upgrade from moving Kubernetes' packages, in a repository that the host had already.
pub(super) fn hold_in_dnf(host: &Host, source: &repos::Source) -> String {
    let old = host.file(&source.file);
    let mut file = RepoFile::new(old.unwrap_or_default());
    file.set_if_absent(&source.id, DNF_HOLD);
    files::edit(&source.file, old, &file.text())
}

struct RepoFile {
    lines: Vec<String>,
}

impl RepoFile {
    fn new(text: &str) -> Self {
        Self { lines: text.lines().map(str::to_owned).collect() }
    }

    fn text(&self) -> String {
        self.lines.iter().map(|line| format!("{line}\n")).collect()
    }

    /// From its header to its last setting. Empty if there is no such section.
    fn range(&self, id: &str) -> std::ops::Range<usize> {
        let header = format!("[{id}]");
        let start = self.lines.iter().position(|line| line.trim_start_matches('\u{feff}').trim() == header);
        let Some(start) = start else { return 0..0 };
        let body = self.lines.iter().enumerate().skip(start + 1).take_while(|(_, line)| !line.starts_with('['));
        let last = body.filter(|(_, line)| !line.trim().is_empty() && !line.starts_with(['#', ';'])).last();
        start..last.map_or(start, |(at, _)| at) + 1
    }

    fn section(&self, id: &str) -> &[String] {
        &self.lines[self.range(id)]
    }

    fn comment_out(&mut self, id: &str) {
        let range = self.range(id);
        self.lines[range].iter_mut().for_each(|line| line.insert_str(0, "# "));
    }

    fn position(&self, id: &str, line: &str) -> Option<usize> {
        // dnf knows `exclude` as `excludepkgs` too.
        let key = |line: &str| line.split('=').next().unwrap_or_default().trim().trim_end_matches("pkgs").to_owned();
        self.range(id).find(|at| key(&self.lines[*at]) == key(line))
    }

    fn set(&mut self, id: &str, line: String) {
        match self.position(id, &line) {
            Some(at) => self.lines[at] = line,
            None => self.set_if_absent(id, &line),
        }
    }

    fn set_if_absent(&mut self, id: &str, line: &str) {
        let range = self.range(id);
        if !range.is_empty() && self.position(id, line).is_none() {
            self.lines.insert(range.end, line.to_owned());
        }
    }
}
