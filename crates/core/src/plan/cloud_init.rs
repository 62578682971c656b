//! The same join as `add`'s, as a script for a machine's first boot.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use joinctl_model::facts::cluster::Cluster;
use joinctl_model::facts::{Facts, Intent, Purpose};
use joinctl_model::formats::os::Os;
use joinctl_model::shell;
use joinctl_model::spec::{AddRequest, NodeIp};
use joinctl_model::step::Plan;

use crate::diagnose::diagnose;
use crate::steps::{LIBRARY, NodeSetup, host_firewall, join, tunnel_client};

const SCRIPT_PATH: &str = "/var/lib/joinctl/first-boot.sh";
const LIBRARY_PATH: &str = "/var/lib/joinctl/first-boot-library.sh";

/// A plan that lacks only its token.
pub struct FirstBoot {
    plan: Plan,
    os: Os,
    /// Shell that gives the Node's name.
    node_name: String,
    wait_seconds: u64,
    /// What the user has to do or know, since nobody is there at first boot.
    pub notes: Vec<String>,
}

pub fn first_boot(cluster: &Arc<Cluster>, os: &Os, request: &AddRequest) -> Result<FirstBoot, String> {
    if let Some(key) = request.spec.labels.keys().find(|key| !key.kubelet_may_set()) {
        return Err(format!(
            "a kubelet may not give itself the label {key}; set it after the join, with kubectl label or joinctl add"
        ));
    }
    let intent = Intent { purpose: Purpose::Add, ..Intent::default() };
    if let Some(finding) = diagnose(&Facts::new("a new machine", 0, intent, Ok(cluster.clone()))).blockers().next() {
        let details =
            finding.evidence.iter().map(|evidence| &evidence.text).chain(finding.fix.iter().map(|fix| &fix.text));
        return Err(
            details.fold(format!("{} ({})", finding.summary, finding.cause), |text, line| format!("{text}\n  {line}"))
        );
    }
    let setup = NodeSetup::new(None, os.clone(), cluster, request).ok_or("the cluster's version cannot be read")?;
    let mut plan = Plan::default();
    if let Some(obstacle) =
        request.spec.return_proxy.as_ref().and_then(|tunnel| tunnel_client::obstacle(cluster, tunnel))
    {
        return Err(format!("a return proxy cannot be used: {obstacle}"));
    }
    setup.prepare(&mut plan)?;
    plan.then(tunnel_client::install(&setup));
    plan.then(host_firewall::open(&setup, None));
    plan.then([join::join(&setup, &identity(&setup, request))]);
    let serving =
        "this cluster's kubelets ask for serving certificates: approve each new node's, or run joinctl add on it";
    let notes = (cluster.kubelet_config()["serverTLSBootstrap"] == true).then(|| serving.to_owned());
    let node_name = request.spec.name.as_deref().map_or_else(|| "$(uname -n | tr A-Z a-z)".to_owned(), shell::quote);
    Ok(FirstBoot {
        node_name,
        plan,
        os: os.clone(),
        wait_seconds: request.options.wait_timeout.as_secs(),
        notes: notes.into_iter().collect(),
    })
}

/// What `add` works out from facts, the script works out at boot.
fn identity(setup: &NodeSetup, request: &AddRequest) -> String {
    let family = if setup.cluster.service.is_some_and(|service| service.is_ipv6()) { 6 } else { 4 };
    let first_address = |filter: String| {
        let missing = shell::quote(&format!("joinctl: this machine has no address that fits --node-ip ({filter})"));
        format!(
            "$(ip -o address show {filter} scope global | sed -n '1s/.* inet6\\? \\([^/ ]*\\).*/\\1/p')\n[ -n \"$node_ip\" ] || {{ echo {missing}; exit 1; }}"
        )
    };
    let address = match &request.spec.ip {
        Some(NodeIp::Interface(name)) => first_address(format!("dev {name}")),
        Some(other) => first_address(format!("to {other}")),
        None => {
            let proxy = request.spec.return_proxy.as_ref().map(|tunnel| tunnel.listen.ip().to_string());
            let api = proxy.or_else(|| setup.cluster.endpoint_host()).unwrap_or_default();
            let address = format!("$(getent ahostsv{family} {} | sed -n '1s/ .*//p')", shell::quote(&api));
            format!("$(ip route get \"{address}\" 2>/dev/null | sed -n '/ dev lo /!s/.* src \\([^ ]*\\).*/\\1/p')")
        }
    };
    format!("node_ip={address}\n")
}

fn bare_code(script: &str) -> String {
    let lines = script.lines().map(str::trim_start).filter(|line| !line.starts_with('#'));
    lines.map(|line| format!("{}\n", line.split(" # ").next().unwrap_or(line))).collect()
}

impl FirstBoot {
    /// Only the functions that the steps call, without comments or indentation: EC2 takes 16 KiB of user data.
    pub fn library(&self) -> String {
        let mut unused: Vec<String> = LIBRARY.split("\n\n").map(bare_code).collect();
        let mut callers: String = self.plan.steps().filter_map(|step| step.commands()).collect();
        let mut library = String::new();
        let is_needed = |block: &str, callers: &str| {
            let function = block.lines().next().and_then(|line| line.split_once("() "));
            function.is_none_or(|(name, _)| callers.split([' ', '\n', '(', ';']).any(|word| word == name))
        };
        while let Some(at) = unused.iter().position(|block| is_needed(block, &callers)) {
            let block = unused.remove(at);
            callers += &block;
            library += &block;
        }
        library
    }

    pub fn script(&self, token: &str) -> String {
        self.script_with(token, &self.library())
    }

    fn script_with(&self, token: &str, library: &str) -> String {
        let mut script = format!(
            "#!/bin/sh\n# Joins this machine to a Kubernetes cluster. It holds a token: keep it private.\ntoken={}\n",
            shell::quote(token)
        );
        script += &format!(
            "planned_for={}\nnode_name={}\nwait_seconds={}\n{}\n{}",
            self.os,
            self.node_name,
            self.wait_seconds,
            library,
            bare_code(include_str!("first_boot.sh"))
        );
        let mut calls = String::new();
        for step in self.plan.steps() {
            let function = format!("step_{}", step.kind.name().replace('-', "_"));
            script += &format!("\n{function}() {{\n{}}}\n", step.commands().unwrap_or(":\n"));
            calls += &format!("run {function} {}\n", shell::quote(&step.title));
        }
        format!("{script}\ncheck_machine\n{calls}say 'this machine has joined the cluster'\n")
    }

    /// The steps stay readable in it, and only [`Self::library`] is compressed.
    pub fn cloud_config(&self, token: &str, gzipped_library: &[u8]) -> String {
        let library = STANDARD.encode(gzipped_library);
        let indented: String = self
            .script_with(token, &format!(". {LIBRARY_PATH}\n"))
            .lines()
            .map(|line| if line.is_empty() { "\n".to_owned() } else { format!("      {line}\n") })
            .collect();
        format!(
            "#cloud-config\nwrite_files:\n  - path: {LIBRARY_PATH}\n    encoding: gz+b64\n    content: {library}\n  \
             - path: {SCRIPT_PATH}\n    permissions: \"0600\"\n    content: |\n{indented}\
             runcmd:\n  - [sh, -c, \"sh {SCRIPT_PATH} && rm {SCRIPT_PATH} {LIBRARY_PATH}\"]\n"
        )
    }
}
