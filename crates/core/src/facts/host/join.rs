//! The traces of a join: the kubelet's credentials and flags, and what kubeadm was told.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::Host;
use super::kubelet::flags;
use crate::certs;
use crate::facts::probe::Certificate;

/// The kubeconfig of a kubelet that has finished its bootstrap.
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub path: String,
    pub server: Option<String>,
    /// PEM.
    pub ca: Option<String>,
    pub client: Option<Certificate>,
}

impl Credentials {
    pub fn node_name(&self) -> Option<&str> {
        self.client.as_ref()?.subject.split(", ").find_map(|part| part.strip_prefix("CN=system:node:"))
    }
}

/// What a join was told, according to one source.
#[derive(Clone, Debug, Default)]
pub struct JoinAttempt {
    pub source: String,
    /// A URL.
    pub endpoint: Option<String>,
    /// The public id, and the digest of the whole token.
    pub token: Option<(String, String)>,
    pub pins: Vec<String>,
    pub ca: Option<String>,
    pub node_name: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Process<'a> {
    pub pid: u32,
    pub age: i64,
    pub command: &'a str,
}

pub(super) fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    Some(value.trim().trim_matches(['"', '\''])).filter(|value| !value.is_empty())
}

pub(super) fn pem_field(text: &str, key: &str) -> Option<String> {
    String::from_utf8(STANDARD.decode(field(text, key)?).ok()?).ok()
}

impl JoinAttempt {
    fn parse(text: &str) -> Self {
        let command = text.lines().find(|line| line.starts_with("kubeadm ")).unwrap_or_default();
        let is_endpoint = |word: &&str| {
            !word.starts_with(['-', '$'])
                && !word.starts_with("sha256:")
                && word.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
        };
        let named = command.split_whitespace().map(|word| word.trim_matches(['"', '\''])).find(is_endpoint);
        let bare = named.or_else(|| field(text, "apiServerEndpoint")).map(|endpoint| format!("https://{endpoint}"));
        let pins =
            text.split(|c: char| !c.is_ascii_alphanumeric() && c != ':').filter(|word| word.starts_with("sha256:"));
        Self {
            source: text.lines().next().unwrap_or_default().to_owned(),
            endpoint: bare.or_else(|| field(text, "server").map(str::to_owned)),
            token: field(text, "digest")
                .and_then(|value| value.split_once(' '))
                .map(|(id, digest)| (id.to_owned(), digest.to_owned())),
            pins: pins.map(str::to_lowercase).collect(),
            ca: pem_field(text, "certificate-authority-data"),
            node_name: flags::of_command(command).remove("node-name").filter(|name| !name.contains(['$', '`'])),
        }
    }
}

impl Host {
    pub fn credentials(&self) -> Option<Credentials> {
        let text = self.section("credentials");
        Some(Credentials {
            path: field(text, "path")?.to_owned(),
            // A file that names no server is no kubeconfig.
            server: Some(field(text, "server")?.to_owned()),
            ca: pem_field(text, "certificate-authority-data"),
            client: pem_field(text, "client-certificate-data").and_then(|pem| certs::parse(&pem).into_iter().next()),
        })
    }

    /// The freshest source first.
    pub fn join_attempts(&self) -> Vec<JoinAttempt> {
        format!("\n{}", self.section("join")).split("\nsource: ").skip(1).map(JoinAttempt::parse).collect()
    }

    fn processes(&self) -> impl Iterator<Item = Process<'_>> {
        self.section("processes").lines().filter_map(|line| {
            let mut parts = line.splitn(3, ' ');
            Some(Process { pid: parts.next()?.parse().ok()?, age: parts.next()?.parse().ok()?, command: parts.next()? })
        })
    }

    fn process(&self, program: &str) -> impl Iterator<Item = Process<'_>> {
        self.processes().filter(move |process| {
            process.command.split(' ').next().and_then(|path| path.rsplit('/').next()) == Some(program)
        })
    }

    pub fn running_join(&self) -> Option<Process<'_>> {
        self.process("kubeadm").find(|process| process.command.split(' ').any(|word| word == "join"))
    }

    /// What shows that it holds, or is being given, a control plane's data and keys.
    pub fn control_plane_sign(&self) -> Option<String> {
        let manifest = ["etcd", "kube-apiserver"]
            .map(|name| format!("/etc/kubernetes/manifests/{name}.yaml"))
            .into_iter()
            .find(|path| self.exists(path));
        let joining = self
            .running_join()
            .filter(|join| join.command.contains("--control-plane"))
            .map(|join| format!("it runs {}", join.command));
        manifest.map(|path| format!("it has {path}")).or(joining)
    }

    /// The script that reads the host runs a `kubelet --version` of its own.
    pub fn kubelet_process(&self) -> Option<Process<'_>> {
        self.process("kubelet").find(|process| !process.command.trim_end().ends_with(" --version"))
    }
}
