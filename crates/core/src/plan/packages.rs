//! Repositories, and the kubelet and kubeadm at the cluster's version.

mod sources;
mod versions;

pub use self::versions::VersionQuery;
use super::{Step, Subject};
use crate::facts::host::{Family, Host};
use crate::repos::{self, Repo};
use crate::shell;
use crate::version::Version;

const KUBERNETES: [&str; 2] = ["kubelet", "kubeadm"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Containerd {
    Installed,
    FromDistribution,
    FromDocker,
}

/// What has to be downloaded.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    pub containerd: Containerd,
    pub kubernetes: bool,
    /// Installed at the right version, and an upgrade could still move it.
    hold: bool,
}

/// The oldest containerd that joinctl leaves under this Kubernetes. From 1.38 the kubelet needs the runtime to name its
/// cgroup driver, as containerd does from 2.0.
pub fn oldest_containerd(kubernetes: Version) -> Version {
    if kubernetes.minor <= 37 { Version::new(1, 7, 0) } else { Version::new(2, 0, 0) }
}

/// The oldest that a joining host gets. containerd's makers test only version 2 with Kubernetes 1.36 and later.
fn oldest_new_containerd(kubernetes: Version) -> Version {
    if kubernetes.minor <= 35 { Version::new(1, 7, 0) } else { Version::new(2, 0, 0) }
}

impl Needs {
    pub(super) const UPGRADE: Self = Self { containerd: Containerd::Installed, kubernetes: true, hold: true };

    pub(crate) fn of(subject: &Subject) -> Self {
        let joining = !subject.is_member;
        let (host, oldest) = (subject.host, oldest_new_containerd(subject.version));
        let installed = host
            .filter(|host| !["containerd", "containerd.io"].iter().any(|name| host.package_is_unfinished(name)))
            .and_then(|host| {
                // Docker, or whoever installed it by hand, depends on the one that is there.
                let is_replaceable = joining
                    && host.service("docker").is_none()
                    && host.basic("tool_containerd") == Some("/usr/bin/containerd");
                host.program_version("containerd").filter(|version| *version >= oldest || !is_replaceable)
            });
        let offered = host.and_then(Host::containerd_candidate).max(subject.os.own_containerd());
        let containerd = match (installed, offered) {
            (Some(_), _) => Containerd::Installed,
            (None, Some(version))
                if version >= oldest && host.is_none_or(|host| host.package("containerd.io").is_none()) =>
            {
                Containerd::FromDistribution
            }
            _ => Containerd::FromDocker,
        };
        let has = |name: &&str| {
            host.and_then(|host| host.package(name)).is_some_and(|package| package.version == subject.version)
        };
        let by_hand = host.is_some_and(|host| {
            host.package("kubelet").is_none()
                && !host.package_is_unfinished("kubelet")
                && host.service("kubelet").is_some()
                && host.has_tool("kubeadm")
                && host.program_version("kubelet") == Some(subject.version)
        });
        let loose = |name: &&str| host.and_then(|host| host.package(name)).is_some_and(|package| !package.held);
        Self {
            containerd,
            kubernetes: joining && !KUBERNETES.iter().all(has) && !by_hand,
            hold: joining && KUBERNETES.iter().any(loose),
        }
    }

    pub fn any(self) -> bool {
        self.kubernetes || self.containerd != Containerd::Installed
    }

    pub(crate) fn repos(self, subject: &Subject) -> Vec<Repo> {
        let kubernetes =
            self.kubernetes.then(|| Repo::kubernetes(subject.family, subject.version, &subject.request.egress));
        kubernetes
            .into_iter()
            .chain(
                (self.containerd == Containerd::FromDocker).then(|| Repo::docker(&subject.os, &subject.request.egress)),
            )
            .collect()
    }
}

pub(super) fn repositories(subject: &Subject, needs: Needs) -> Option<Step> {
    let sources = subject.host.map(repos::sources).unwrap_or_default();
    let mut commands = String::new();
    for repo in needs.repos(subject) {
        let source = sources.iter().find(|source| source.is(&repo));
        commands += &match (subject.family, source) {
            // apt refuses two sources for one repository that name different keys.
            (Family::Apt, Some(source)) => {
                source.keyring.as_deref().and_then(|keyring| refresh_key(&repo.key_url, keyring)).unwrap_or_default()
            }
            (Family::Apt, None) => {
                let keyring = format!("/etc/apt/keyrings/{}.asc", repo.name);
                refresh_key(&repo.key_url, &keyring).unwrap_or_default()
                    + &sources::add_to_apt(subject.host, &repo, &keyring)
            }
            (Family::Dnf, Some(_)) => String::new(),
            (Family::Dnf, None) => sources::add_to_dnf(subject.host, &repo),
        };
        if subject.family == Family::Dnf && repo.is_kubernetes() {
            commands += &format!("rpm_key {}\n", shell::quote(&repo.key_url));
        }
    }
    if subject.family == Family::Apt && needs.any() {
        commands += &format!("apt_update {}\n", shell::words(needs.repos(subject).iter().map(|repo| &repo.url)));
    }
    (!commands.is_empty()).then(|| Step::script("repositories", "Set up the package repositories", commands))
}

/// `None` for a keyring that apt would not read, or a list of several.
pub fn refresh_key(key_url: &str, keyring: &str) -> Option<String> {
    let is_one_file = [".asc", ".gpg"].iter().any(|end| keyring.ends_with(end)) && !keyring.contains([',', ' ']);
    is_one_file.then(|| format!("apt_key {} {}\n", shell::quote(key_url), shell::quote(keyring)))
}

/// The id of dnf's repository for Kubernetes, and the command that gives it a hold if it is the host's own and has none.
fn dnf_repository(subject: &Subject) -> (String, String) {
    let repo = Repo::kubernetes(Family::Dnf, subject.version, &subject.request.egress);
    let own = subject
        .host
        .and_then(|host| repos::sources(host).into_iter().find(|source| source.is(&repo)).map(|source| (host, source)));
    let Some((host, source)) = own else { return (repo.name.to_owned(), String::new()) };
    let hold = sources::hold_in_dnf(host, &source);
    (source.id, hold)
}

/// All in one transaction, which is quicker than two.
pub(super) fn install(subject: &Subject, needs: Needs) -> Option<Step> {
    let version = subject.version;
    // Until 1.32, kubeadm's preflight wants conntrack.
    let conntrack = |name| if version.minor < 32 { name } else { "" };
    let (install, kubernetes, hold) = match subject.family {
        // A pattern that matches nothing is no error, and a mirror may lack cri-tools.
        Family::Apt => (
            "apt_install".to_owned(),
            format!(
                " 'kubelet={version}-*' 'kubeadm={version}-*' '?exact-name(cri-tools)'{}\n",
                conntrack(" conntrack")
            ),
            "patiently apt_hold kubelet kubeadm\n".to_owned(),
        ),
        Family::Dnf => {
            let (install, hold) = (dnf_install(subject), dnf_repository(subject).1);
            let tools = format!("command -v crictl >/dev/null || {install} cri-tools || true\n");
            (install, format!(" kubelet-{version} kubeadm-{version}{}\n{tools}", conntrack(" conntrack-tools")), hold)
        }
    };
    let containerd = match needs.containerd {
        Containerd::Installed => None,
        Containerd::FromDistribution => Some((" containerd", "the distribution's containerd")),
        Containerd::FromDocker => Some((" containerd.io", "Docker's containerd")),
    };
    let hold = if needs.kubernetes || needs.hold { hold } else { String::new() };
    if !needs.any() {
        return (!hold.is_empty())
            .then(|| Step::script("packages", format!("Hold kubelet and kubeadm at {version}"), hold));
    }
    let (package, which) = containerd.unzip();
    let mut commands =
        format!("{install}{}{}{hold}", package.unwrap_or_default(), if needs.kubernetes { &kubernetes } else { "\n" });
    if containerd.is_some() {
        commands = format!(
            "was_running=$(systemctl is-active containerd || true)\n{commands}\
             [ \"$was_running\" != active ] || restart_service containerd\nstart_service containerd\n"
        );
    }
    let parts = which
        .map(str::to_owned)
        .into_iter()
        .chain(needs.kubernetes.then(|| format!("kubelet and kubeadm {version}, held")));
    Some(Step::script("packages", format!("Install {}", parts.collect::<Vec<_>>().join(", and ")), commands))
}

/// Commands that fetch the new kubelet and kubeadm, and install nothing.
pub(super) fn download(subject: &Subject) -> String {
    let version = subject.version;
    match subject.family {
        Family::Apt => format!("apt_install --download-only 'kubelet={version}-*' 'kubeadm={version}-*'\n"),
        Family::Dnf => format!("{} --downloadonly kubelet-{version} kubeadm-{version}\n", dnf_install(subject)),
    }
}

/// Commands that bring one package to the subject's version, held.
pub(super) fn raise(subject: &Subject, name: &str) -> String {
    let version = subject.version;
    match subject.family {
        Family::Apt => format!("apt_install '{name}={version}-*'\npatiently apt_hold {name}\n"),
        Family::Dnf => format!("{} {name}-{version}\n{}", dnf_install(subject), dnf_repository(subject).1),
    }
}

fn dnf_install(subject: &Subject) -> String {
    format!("dnf_install --disableexcludes={}", shell::quote(&dnf_repository(subject).0))
}
