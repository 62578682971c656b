//! What the user asked of a node, checked before anything is touched.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use super::drain::Consent;
use crate::egress::Egress;
use crate::facts::cluster::Taint;
use crate::tunnel::Tunnel;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub node_name: Option<String>,
    pub node_ip: Option<NodeIp>,
    pub labels: Vec<(String, String)>,
    pub taints: Vec<Taint>,
    pub system_reserved: Option<Reserved>,
    pub verify: bool,
    pub wait_seconds: u64,
    pub role: Role,
    pub upgrade: bool,
    /// What a drain may lose.
    pub consent: Consent,
    pub egress: Egress,
    pub return_proxy: Option<Tunnel>,
    /// The machines that `create` is setting up beside this one, and the role of each.
    pub companions: Vec<(IpAddr, Role)>,
    /// `create` was given no pod network, so no Node can become Ready.
    pub lacks_pod_network: bool,
    /// What an offline host needs besides the DaemonSets' images.
    pub images: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Worker,
    ControlPlane,
    /// A control plane without the taint that keeps other pods away.
    Both,
}

impl Request {
    pub fn is_control_plane(&self) -> bool {
        self.role != Role::Worker
    }

    /// kubeadm leaves out its own taint when it is given a list.
    pub fn first_taints(&self) -> Vec<Taint> {
        let key = "node-role.kubernetes.io/control-plane";
        let own = Taint { key: key.to_owned(), value: String::new(), effect: "NoSchedule".to_owned() };
        let is_due = self.role == Role::ControlPlane && !self.taints.contains(&own);
        self.taints.iter().cloned().chain(is_due.then_some(own)).collect()
    }

    /// Flags, unlike patches to the kubelet's config, survive `kubeadm upgrade node`.
    pub fn kubelet_flags(&self) -> Vec<(&'static str, String)> {
        let own = self.labels.iter().filter(|(key, _)| kubelet_may_set(key));
        let labels: Vec<String> = own.map(|(key, value)| format!("{key}={value}")).collect();
        let flags = [
            ("node-labels", Some(labels.join(",")).filter(|text| !text.is_empty())),
            ("system-reserved", self.system_reserved.as_ref().map(|reserved| reserved.text.clone())),
        ];
        flags.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

fn is_word(text: &str, longest: usize, inner: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= longest
        && text.starts_with(is_edge)
        && text.ends_with(is_edge)
        && text.chars().all(|c| is_edge(c) || inner.contains(c))
}

fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && !text.contains(char::is_uppercase) && text.split('.').all(|part| is_word(part, 63, "-"))
}

/// The kubelet lowers the case too. Its hostname label limits the length.
pub fn node_name(text: &str) -> Result<String, String> {
    let name = text.to_lowercase();
    let valid = name.len() <= 63 && is_dns_name(&name);
    valid.then_some(name).ok_or_else(|| {
        "a node's name is at most 63 letters, digits, dashes and dots, and starts and ends with a letter or digit"
            .into()
    })
}

pub fn label_value(text: &str) -> Result<String, String> {
    let valid = text.is_empty() || is_word(text, 63, "-_.");
    valid.then(|| text.to_owned()).ok_or_else(|| {
        "a value is at most 63 letters, digits, '-', '_' and '.', and starts and ends with a letter or digit".into()
    })
}

/// `key=value`, or `key` for an empty value.
pub fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    if !is_word(name, 63, "-_.") || !prefix.is_none_or(is_dns_name) {
        return Err(format!("{key:?} is not a key such as tier or example.com/tier"));
    }
    Ok((key.to_owned(), label_value(value)?))
}

/// `key[=value]:Effect`.
pub fn taint(text: &str) -> Result<Taint, String> {
    let (pair, effect) = text.rsplit_once(':').unwrap_or((text, ""));
    let effect =
        ["NoSchedule", "PreferNoSchedule", "NoExecute"].into_iter().find(|known| known.eq_ignore_ascii_case(effect));
    let effect = effect.ok_or("write key[=value]:EFFECT, where EFFECT is NoSchedule, PreferNoSchedule or NoExecute")?;
    label(pair).map(|(key, value)| Taint { key, value, effect: effect.to_owned() })
}

/// The kubelet exits when it is given a label in Kubernetes' own domains, but for these.
pub fn kubelet_may_set(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let within = |parent: &str| domain == parent || domain.ends_with(&format!(".{parent}"));
    let is_reserved = within("kubernetes.io") || within("k8s.io");
    let is_topology = ["topology.kubernetes.io/region", "topology.kubernetes.io/zone"].contains(&key);
    !is_reserved || is_topology || within("kubelet.kubernetes.io") || within("node.kubernetes.io")
}

#[derive(Clone, Debug, PartialEq)]
pub enum NodeIp {
    Address(IpAddr),
    Range(IpNet),
    Interface(String),
}

impl FromStr for NodeIp {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_interface = is_word(text, 15, "-_.") && text.contains(|c: char| c.is_ascii_alphabetic());
        (text.parse().map(Self::Address).ok())
            .or_else(|| text.parse().map(Self::Range).ok())
            .or_else(|| is_interface.then(|| Self::Interface(text.to_owned())))
            .ok_or_else(|| "give an address, a range such as 10.0.0.0/16, or an interface's name".into())
    }
}

impl std::fmt::Display for NodeIp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Address(address) => write!(f, "{address}"),
            Self::Range(range) => write!(f, "{range}"),
            Self::Interface(name) => f.write_str(name),
        }
    }
}

/// The kubelet's `--system-reserved`, such as `cpu=500m,memory=1Gi`.
#[derive(Clone, Debug, PartialEq)]
pub struct Reserved {
    pub text: String,
    pub cores: f64,
    pub memory_bytes: f64,
}

impl FromStr for Reserved {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut reserved = Self { text: text.replace(' ', ""), cores: 0.0, memory_bytes: 0.0 };
        for part in reserved.text.split(',') {
            let (resource, amount) = part.split_once('=').ok_or("write cpu=500m,memory=1Gi")?;
            let amount =
                quantity(amount).ok_or_else(|| format!("{amount:?} is not a quantity such as 500m, 2 or 1Gi"))?;
            match resource {
                "cpu" => reserved.cores = amount,
                "memory" => reserved.memory_bytes = amount,
                "ephemeral-storage" | "pid" => {}
                _ => return Err(format!("{resource:?} is none of cpu, memory, ephemeral-storage and pid")),
            }
        }
        Ok(reserved)
    }
}

/// A Kubernetes quantity that is not negative.
pub fn quantity(text: &str) -> Option<f64> {
    let (number, suffix) =
        text.split_at_checked(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()))?;
    let power = |units: [&str; 5], base: f64| {
        units.iter().zip(1..).find(|(unit, _)| **unit == suffix).map(|(_, power)| base.powi(power))
    };
    let scale = match suffix {
        "" => 1.0,
        "m" => 0.001,
        _ => power(["Ki", "Mi", "Gi", "Ti", "Pi"], 1024.0).or_else(|| power(["k", "M", "G", "T", "P"], 1000.0))?,
    };
    Some(number.parse::<f64>().ok()? * scale)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_labels_taints_and_reservations() {
        assert_eq!(
            label("node-role.kubernetes.io/worker"),
            Ok(("node-role.kubernetes.io/worker".into(), String::new()))
        );
        assert_eq!(
            taint("gpu=a100:noschedule"),
            Ok(Taint { key: "gpu".into(), value: "a100".into(), effect: "NoSchedule".into() })
        );
        assert_eq!(
            "cpu=500m, memory=1Gi".parse(),
            Ok(Reserved { text: "cpu=500m,memory=1Gi".into(), cores: 0.5, memory_bytes: 1073741824.0 })
        );
        assert_eq!(node_name("Worker-3.example"), Ok("worker-3.example".into()));
        assert!(
            label("a=b c").is_err() && label("a/b/c=d").is_err() && taint("gpu").is_err() && node_name("a_b").is_err()
        );
        assert!("memory=1GB".parse::<Reserved>().is_err() && "10.0.0.300".parse::<NodeIp>().is_err());
    }

    #[test]
    fn role_labels_are_not_the_kubelets() {
        assert!(
            !kubelet_may_set("node-role.kubernetes.io/worker") && !kubelet_may_set("node-restriction.kubernetes.io/x")
        );
        assert!(
            kubelet_may_set("tier")
                && kubelet_may_set("topology.kubernetes.io/zone")
                && kubelet_may_set("notkubernetes.io/x")
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn nothing_accepted_needs_quoting(text in "(cpu=)?[a1/=:.,$ 'é-]{1,8}(:NoExecute)?") {
            let accepted = label(&text).is_ok() || taint(&text).is_ok() || node_name(&text).is_ok() || text.parse::<NodeIp>().is_ok();
            prop_assert!(!accepted || crate::shell::quote(&text) == text);
            prop_assert!(text.parse::<Reserved>().ok().is_none_or(|reserved| crate::shell::quote(&reserved.text) == reserved.text));
        }
    }
}
