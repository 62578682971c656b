//! A new cluster: what it is to be, and how its first control plane is made.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use joinctl_model::facts::Facts;
use joinctl_model::facts::cluster::Cluster;
use joinctl_model::facts::host::Host;
use joinctl_model::facts::probe::ProbeOrigin;
use joinctl_model::formats::version::{OLDEST_KUBERNETES, Version};
use joinctl_model::formats::{containerd, yaml};
use joinctl_model::report::{Finding, HostReport, Status};
use joinctl_model::shell::call;
use joinctl_model::spec::NodeName;
use joinctl_model::step::{Action, Plan, Step, StepKind};
use serde_json::{Value, json};

use super::add::{decide, label, open_firewall, preflight, refusal, set_up, verify};
use super::{Decision, record};
use crate::causes::host::stale_state;
use crate::causes::{dns, net};
use crate::context::HostContext;
use crate::links::addresses;
use crate::steps::marks::{self, UNFINISHED_MARK};
use crate::steps::packages::PackageNeeds;
use crate::steps::{NodeSetup, join, join_config, kernel, offline};

/// What hosts are checked for while the repository has not said what it serves. No cluster is made with it.
const PROVISIONAL_VERSION: Version = Version::new(1, 34, 3);
/// Followed by the version. It is there from the first change to the first host until its cluster runs.
const VERSION_MARK: &str = "/var/lib/joinctl/founding-v";
const CONFIG: &str = "/run/joinctl/init.yaml";
const CA: &str = "/etc/kubernetes/pki/ca.crt";
/// A copy of the CA that `create` made, which tells its cluster from any later one; and a sign that kubeadm finished.
pub(super) const INIT_MARKS: [&str; 2] = ["/var/lib/joinctl/founding-ca.crt", "/var/lib/joinctl/founded"];
const KINDS: [&str; 4] =
    ["InitConfiguration", "ClusterConfiguration", "KubeletConfiguration", "KubeProxyConfiguration"];

#[derive(Default)]
pub struct CreateOptions {
    pub version: Option<Version>,
    pub endpoint: Option<String>,
    pub pod_ranges: Vec<IpNet>,
    pub service_ranges: Vec<IpNet>,
    /// The user's own kubeadm documents. The flags outrank them.
    pub documents: Vec<Value>,
}

pub struct Blueprint {
    cluster: Value,
    documents: Vec<Value>,
    has_version: bool,
}

/// `NAME[:PORT]`, with the port filled in.
pub fn endpoint(text: &str) -> Result<String, String> {
    let bare = text.parse::<IpAddr>().map(|address| SocketAddr::new(address, 6443).to_string());
    let whole = bare.or_else(|_| text.parse::<SocketAddr>().map(|socket| socket.to_string())).ok().or_else(|| {
        let (name, port) = text.split_once(':').unwrap_or((text, "6443"));
        let is_name = name.split('.').all(|part| part.parse::<NodeName>().is_ok());
        Some(format!("{}:{}", name.to_lowercase(), port.parse::<u16>().ok().filter(|port| is_name && *port > 0)?))
    });
    whole.ok_or_else(|| "expected a host name or an IP address, followed by :PORT if the port is not 6443".to_owned())
}

impl Blueprint {
    pub fn new(options: CreateOptions) -> Result<Self, String> {
        for document in &options.documents {
            let kind = document["kind"].as_str().unwrap_or_default();
            if !KINDS.contains(&kind) {
                return Err(format!(
                    "a {kind} is not allowed in the kubeadm config; the allowed kinds are {}",
                    KINDS.join(", ")
                ));
            }
            if KINDS.iter().take(2).any(|own| *own == kind) && document["apiVersion"] != "kubeadm.k8s.io/v1beta4" {
                return Err(format!(
                    "the {kind} is not kubeadm.k8s.io/v1beta4; convert it with `kubeadm config migrate`"
                ));
            }
        }
        let mut cluster = json!({
            "apiVersion": "kubeadm.k8s.io/v1beta4",
            "kind": "ClusterConfiguration",
            "kubernetesVersion": format!("v{PROVISIONAL_VERSION}"),
            "networking": {"podSubnet": "10.244.0.0/16", "serviceSubnet": "10.96.0.0/12"},
        });
        let list = |ranges: &[IpNet]| {
            let ranges: Vec<String> = ranges.iter().map(|range| range.trunc().to_string()).collect();
            if ranges.is_empty() { None } else { Some(ranges.join(",")) }
        };
        let flags = json!({
            "kubernetesVersion": options.version.map(|version| format!("v{version}")),
            "controlPlaneEndpoint": options.endpoint,
            "networking": {"podSubnet": list(&options.pod_ranges), "serviceSubnet": list(&options.service_ranges)},
        });
        let own = options.documents.iter().filter(|document| document["kind"] == "ClusterConfiguration");
        let has_version = own.clone().chain([&flags]).any(|layer| !layer["kubernetesVersion"].is_null());
        own.chain([&flags]).for_each(|layer| yaml::merge(&mut cluster, layer));
        let blueprint = Self { cluster, documents: options.documents, has_version };
        let version: Version = blueprint.cluster["kubernetesVersion"]
            .as_str()
            .unwrap_or_default()
            .parse()
            .map_err(|rule| format!("kubernetesVersion: {rule}"))?;
        if version < OLDEST_KUBERNETES {
            return Err(format!("joinctl can only set up Kubernetes {OLDEST_KUBERNETES} and later"));
        }
        let planned = blueprint.cluster(0);
        match planned
            .pod_ranges()
            .iter()
            .find(|pods| planned.service_ranges().iter().any(|services| overlap(pods, services)))
        {
            Some(pods) => Err(format!("the pod range {pods} overlaps the service range")),
            None => Ok(blueprint),
        }
    }

    fn document(&self, kind: &str) -> Option<&Value> {
        self.documents.iter().rfind(|document| document["kind"] == kind)
    }

    /// Whether the flags or kubeadm's config chose one, or `set_version` has.
    pub fn has_version(&self) -> bool {
        self.has_version
    }

    pub fn set_version(&mut self, version: Version) {
        yaml::merge(&mut self.cluster, &json!({"kubernetesVersion": format!("v{version}")}));
        self.has_version = true;
    }

    pub fn has_endpoint(&self) -> bool {
        self.cluster["controlPlaneEndpoint"].is_string()
    }

    /// The cluster as it will be, so that hosts can be checked and set up as for `add`.
    pub fn cluster(&self, now: i64) -> Cluster {
        let entry = |name: &str, key: &str, document: &Value| {
            (name.to_owned(), Ok(Some([(key.to_owned(), document.to_string())].into())))
        };
        let kubelet = self.document("KubeletConfiguration").cloned().unwrap_or(json!({}));
        Cluster {
            context: "the new cluster".to_owned(),
            server: String::new(),
            server_ca: None,
            version: self.cluster["kubernetesVersion"].as_str().unwrap_or_default().to_owned(),
            clock_offset: 0,
            config_maps: [
                entry("kubeadm-config", "ClusterConfiguration", &self.cluster),
                entry("kubelet-config", "kubelet", &kubelet),
            ]
            .into(),
            nodes: Ok(Vec::new()),
            csrs: Ok(Vec::new()),
            tokens: Ok(Vec::new()),
            daemon_sets: Ok(Vec::new()),
            controller_renewed: None,
            cloud_controllers: Vec::new(),
            runs_management_server: Some(false),
            has_network_policies: false,
            now,
            service: None,
            api_addresses: Vec::new(),
            operator_lacks: Vec::new(),
            bootstrap_lacks: Ok(Vec::new()),
            is_planned: true,
        }
    }

    fn init(&self, context: &HostContext, setup: &NodeSetup) -> Step {
        let address = setup.address.map(|address| address.to_string());
        let flags = join_config::kubelet_flags(&setup.request.spec)
            .into_iter()
            .chain(address.clone().map(|address| ("node-ip", address)));
        let mut init = json!({
            "apiVersion": "kubeadm.k8s.io/v1beta4",
            "kind": "InitConfiguration",
            // kubeadm insists on making one, and each join gets its own.
            "bootstrapTokens": [{"ttl": "1s"}],
            "localAPIEndpoint": {"advertiseAddress": address},
            "nodeRegistration": {
                "name": context.node_name(),
                "criSocket": containerd::SOCKET,
                "taints": join_config::first_taints(&setup.request.spec),
            },
        });
        self.document("InitConfiguration").into_iter().for_each(|own| yaml::merge(&mut init, own));
        let given = init["nodeRegistration"]["kubeletExtraArgs"].as_array().into_iter().flatten().cloned();
        let arguments: Vec<Value> =
            flags.map(|(name, value)| json!({"name": name, "value": value})).chain(given).collect();
        yaml::merge(&mut init, &json!({"nodeRegistration": {"kubeletExtraArgs": arguments}}));
        // Without an endpoint, kubeadm would never take a second control plane.
        let mut cluster = json!({"controlPlaneEndpoint": setup.address.map(|address| SocketAddr::new(address, 6443))});
        yaml::merge(&mut cluster, &self.cluster);
        let components = KINDS.iter().skip(2).filter_map(|kind| self.document(kind));
        let documents: Vec<String> = [&init, &cluster].into_iter().chain(components).map(Value::to_string).collect();
        let commands = init_commands(context, setup, &documents.join("\n---\n"));
        let endpoint = cluster["controlPlaneEndpoint"].as_str().unwrap_or_default();
        Step::script(StepKind::Init, format!("Start a cluster of Kubernetes {} at {endpoint}", setup.version), commands)
    }
}

fn init_commands(context: &HostContext, setup: &NodeSetup, config: &str) -> String {
    let mut arguments = vec![CONFIG, "--skip-token-print"];
    // kubeadm takes up what it made before, once its preflight lets it.
    if is_half_initialized(context) {
        arguments.extend(["--skip-phases", "preflight"]);
    }
    let [ca_copy, finished] = INIT_MARKS;
    [
        call("write_private", [CONFIG, config]),
        offline::control_plane_images(setup),
        "unset HTTPS_PROXY https_proxy HTTP_PROXY http_proxy\n".to_owned(),
        "enable_kubelet\n".to_owned(),
        call("kubeadm init phase certs ca --config", [CONFIG]),
        call("mkdir -p", [marks::FOLDER]),
        call("cp", [CA, ca_copy]),
        kernel::call_kubeadm(setup, "kubeadm init --config", &arguments),
        call("touch", [finished]),
        call("rm -f", [CONFIG]),
        call("remove_with_prefix", [VERSION_MARK]),
    ]
    .concat()
}

fn overlap(one: &IpNet, other: &IpNet) -> bool {
    one.contains(other) || other.contains(one)
}

fn has_own_ca(host: &Host) -> bool {
    host.file(CA).is_some() && host.file(CA) == host.file(INIT_MARKS[0])
}

/// Whether an earlier `create` made this host's cluster.
pub fn is_initialized(facts: &Facts) -> bool {
    facts.host.as_ref().is_ok_and(|host| has_own_ca(host) && host.presence(INIT_MARKS[1]).is_present())
}

/// The version that an earlier run began to set this host up with.
pub fn begun_version(host: &Host) -> Option<Version> {
    let marked = host.paths_under(VERSION_MARK).find_map(Version::find_in);
    marked.or_else(|| host.packages().program_version("kubelet").filter(|_| has_own_ca(host)))
}

fn mark_version(host: &Host, version: Version) -> Option<Step> {
    let commands = [
        call("mkdir -p", [marks::FOLDER]),
        call("remove_with_prefix", [VERSION_MARK]),
        call("touch", [format!("{VERSION_MARK}{version}")]),
    ]
    .concat();
    (begun_version(host) != Some(version)).then(|| {
        Step::script(
            StepKind::ChooseVersion,
            format!("Record that the cluster will run Kubernetes {version}"),
            commands,
        )
    })
}

pub(super) fn is_half_initialized(context: &HostContext) -> bool {
    context.planned_cluster().is_some() && context.host.is_some_and(has_own_ca) && !is_initialized(context.facts)
}

/// The address that the host's Node will have.
pub fn address(facts: &Facts) -> Option<IpAddr> {
    let context = HostContext::new(facts);
    addresses::node_ip(&context, context.host?).ok()?.or_else(|| context.host?.network().main_address())
}

/// A host's part in a new cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InitRole {
    /// It runs `kubeadm init`.
    First,
    Joining,
}

/// For the first host, the steps up to a running API server. For the others, what can be known before there is one.
pub fn plan_init(facts: &Facts, blueprint: &Blueprint, role: InitRole) -> Decision {
    let is_first = role == InitRole::First;
    let context = HostContext::new(facts);
    // The kubeadm of a run that was killed may have finished while this one waited for it.
    if is_first && is_initialized(facts) {
        return Decision::Proceed(Plan::default(), HostReport { host: context.name, ..HostReport::default() });
    }
    if let Some(finding) = context
        .read_host
        .and_then(|host| previous_cluster(&context, host))
        .filter(|_| !(is_first && is_half_initialized(&context)))
    {
        return Decision::Refuse(HostReport {
            host: context.name.clone(),
            status: Status::Broken,
            findings: vec![finding],
            ..Default::default()
        });
    }
    decide(&context, |_| {
        let (host, setup) = preflight(&context)?;
        check_network(&context, host, setup.cluster)?;
        let mut plan = Plan { node: context.node_name(), ..Plan::default() };
        plan.then(mark_version(host, setup.version).filter(|_| is_first));
        plan.then(join::clear_leftovers(host).filter(|_| !is_half_initialized(&context)));
        set_up(&context, &setup, &mut plan)?;
        open_firewall(host, &setup, &mut plan);
        let role = if setup.request.spec.is_control_plane() { "a control plane" } else { "a worker" };
        plan.then([match is_first {
            true => blueprint.init(&context, &setup),
            false => Step::new(StepKind::Join, format!("Join as {role}, once the cluster is running"), Action::Refresh),
        }]);
        Ok(plan)
    })
}

fn previous_cluster(context: &HostContext, host: &Host) -> Option<Finding> {
    let credentials = context.credentials.as_ref().map(|credentials| format!("the host has {}", credentials.path));
    let sign = credentials
        .or_else(|| host.kubeadm().control_plane_sign())
        .or_else(|| host.presence(CA).may_be_present().then(|| format!("the host has {CA}")))?;
    let finding = refusal(context, &stale_state::CAUSE, "is, or was, part of a cluster", sign);
    Some(finding.advise(
        &context.name,
        "First remove the host from that cluster. Run joinctl remove with that cluster's context, or kubeadm reset if the cluster no longer exists.",
    ))
}

fn check_network(context: &HostContext, host: &Host, cluster: &Cluster) -> Result<(), Box<Finding>> {
    if let Some(name) = cluster.endpoint_host().filter(|name| context.routes(ProbeOrigin::Host, name).is_empty()) {
        let finding = refusal(
            context,
            &dns::name_unknown::CAUSE,
            "cannot resolve the new cluster's endpoint",
            format!("{name} does not resolve to an address on this host"),
        );
        return Err(Box::new(
            finding.advise("here", "Point that name at the control planes, or at their load balancer, first."),
        ));
    }
    let address = address(context.facts);
    let own = host
        .network()
        .interfaces
        .iter()
        .flat_map(|interface| &interface.addresses)
        .find(|net| Some(net.addr()) == address);
    let ranges = cluster.pod_ranges().into_iter().chain(cluster.service_ranges());
    match own.and_then(|own| Some((own, ranges.into_iter().find(|range| overlap(range, own))?))) {
        Some((own, range)) => {
            let finding = refusal(
                context,
                &net::cidr_overlap::CAUSE,
                "is on a network that overlaps the new cluster's pod or service range",
                format!("{own} overlaps {range}"),
            );
            Err(Box::new(finding.advise("here", "Choose other ranges with --pod-cidr and --service-cidr.")))
        }
        None => Ok(()),
    }
}

/// Once the API server runs: the pod network, and the proof that the first node works. A node this young is not diagnosed.
pub fn plan_post_init(facts: &Facts, pod_network: &[Value]) -> Result<Plan, Box<Finding>> {
    let context = HostContext::new(facts);
    let (host, setup) = preflight(&context)?;
    let mut plan = Plan { node: context.node_name(), ..Plan::default() };
    let is_new = host.presence(UNFINISHED_MARK).may_be_present() || context.node.is_none_or(|node| !node.is_ready());
    if is_new && !pod_network.is_empty() {
        plan.then(offline::images(&setup, host).filter(|_| setup.request.spec.egress.offline));
        plan.downloads = offline::allowed_downloads(&setup, PackageNeeds::of(&setup)).filter(|_| !plan.is_empty());
        plan.then([Step::new(StepKind::PodNetwork, "Install the pod network", Action::Apply(pod_network.to_vec()))]);
    }
    plan.then(label(context.node, setup.request));
    if is_new {
        plan.then([record::of(&context)]);
        verify(&context, host, &setup, &mut plan);
    }
    Ok(plan)
}

/// The images that these objects run.
pub fn images_in(objects: &[Value]) -> Vec<String> {
    let pods = objects.iter().map(|object| &object["spec"]["template"]["spec"]);
    let containers =
        pods.flat_map(|pod| [&pod["initContainers"], &pod["containers"]]).filter_map(Value::as_array).flatten();
    containers.filter_map(|container| container["image"].as_str()).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_gets_its_port() {
        for (text, wanted) in
            [("API.example.com", "api.example.com:6443"), ("lb:443", "lb:443"), ("2001:db8::1", "[2001:db8::1]:6443")]
        {
            assert_eq!(endpoint(text).unwrap(), wanted);
        }
        assert!(["https://lb", "a b", "lb:0", ""].iter().all(|text| endpoint(text).is_err()));
    }

    #[test]
    fn flags_outrank_documents_and_nonsense_is_refused() {
        let documents = yaml::objects("apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.32.1\nnetworking: {podSubnet: 10.1.0.0/16}").unwrap();
        let cluster =
            Blueprint::new(CreateOptions { version: "1.33.4".parse().ok(), documents, ..CreateOptions::default() })
                .unwrap()
                .cluster(0);
        assert_eq!(
            (cluster.version.as_str(), cluster.pod_ranges()[0].to_string().as_str()),
            ("v1.33.4", "10.1.0.0/16")
        );
        let refused = [
            CreateOptions { version: "1.29.0".parse().ok(), ..CreateOptions::default() },
            CreateOptions { pod_ranges: vec!["10.0.0.0/8".parse().unwrap()], ..CreateOptions::default() },
            CreateOptions { documents: vec![json!({"apiVersion": "v1", "kind": "Pod"})], ..CreateOptions::default() },
        ];
        assert!(refused.into_iter().all(|options| Blueprint::new(options).is_err()));
    }
}
