use joinctl_model::facts::host::Section;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail, LogWeight, Rule, recovery, shared};
use crate::context::{HostContext, Stage};
use crate::steps::marks;

pub static CAUSE: Cause = Cause {
    name: "host.stale-state",
    title: "An earlier join left files behind",
    explanation: "The machine still has credentials, manifests, etcd data or network interfaces from an earlier join \
        or another cluster. First make sure that you are pointing at the cluster you mean.",
    check: "`grep server: /etc/kubernetes/kubelet.conf` shows which cluster the machine belongs to; `ip -br address` \
        shows old bridges.",
    advice: "If the machine should leave its old cluster, reset it, remove /etc/cni/net.d and the old CNI \
        interfaces, and join again.",
    recovered_by: &[recovery::NODE_READY],
    patterns: &[
        Pattern::new(
            96,
            concat!(
                r"(ERROR|WARNING) (FileAvailable--|DirAvailable--)",
                r"|/etc/kubernetes/\S+ (already exists|is not empty)|/var/lib/(etcd|kubelet) is not empty",
                r"|already has an IP address different from|exists already but has got the wrong",
                r"|newer than datastore and could cause a cluster outage",
                r"|bootstrap data already found and encrypted with different token"
            ),
        ),
        Pattern::new(
            76,
            concat!(
                r"cluster ID mismatch|member \w+ has already been bootstrapped",
                r"|could not restore state from checkpoint|differs from state checkpoint policy",
                r"|failed to add vxlanRoute.*file exists|vxlan device .*already exists",
                r"|already exists with incompatible configuration",
                r"|is already (a member|part) of (a|another) cluster|failed to set bridge addr",
                r"|Host is already registered",
                r"|already part of (a|another|the) cluster"
            ),
        ),
        Pattern::new(60, r"no IP addresses available in range set"),
        Pattern::new(
            84,
            concat!(
                r"/etc/kubernetes/\S+ (it already exists|file exists)|/etc/cni/net\.d is not empty",
                r"|kubeconfig file \S+ exists already|has been installed as a service at",
                r"|is already running as \w+ - role change|Init already exists",
                r"|service \S*k0s\S* already (exists|installed)|(node|host|machine) (is|has|was) already (joined",
                r"|initiali[sz]ed|bootstrapped|provisioned|known to dqlite)|already known to dqlite",
                r"|(Kubernetes|kubelet|cluster|containerd|docker) (is )?already (installed|exists?), please",
                r"|Please uninstall \w+ first|cluster status is not ClusterSuccess",
                r"|IP allocation was seeded by different peers|Inconsistent bridge state",
                r"|already initialized as (member|proxy) before.*mismatch|private key does not match public key",
                r"|certificate \S+ is not signed by|not signed with (the )?corresponding CA",
                r"|Managed etcd cluster membership was previously reset"
            ),
        ),
        Pattern::new(
            40,
            concat!(
                r"crypto/rsa: verification error|ECDSA verification failure|a Node with name .* already exists",
                r"|Port (10250|6443) is in use"
            ),
        ),
        Pattern::new(28, r"Waiting to register with Kubernetes|Waiting for node to register").symptom(),
        Pattern::new(
            24,
            concat!(
                r"subnet\.env: no such file|/var/lib/calico/nodename: no such file",
                r"|unable to connect to Cilium (daemon|agent)"
            ),
        ),
        // Another plugin's VXLAN device holds the UDP port.
        Pattern::new(
            72,
            concat!(
                r"(set|bring|setting) (v6 )?(up )?(interface|link|device) \S+ (to )?up\b.*address already in use",
                r"|(vxlan|geneve).*address already in use"
            ),
        )
        .unless(r"listen"),
        Pattern::new(
            70,
            concat!(
                r"(container veth name|veth) .*already exists",
                r"|failed to (add|create) (ip )?(route|addr\w*)\b.*file exists",
                r"|has been allocated to \w+, duplicate allocation"
            ),
        ),
        shared::UNAUTHORIZED.odds(28),
        shared::KUBELET_START_TIMEOUT.odds(23),
        shared::NOT_JOINED_YET.odds(20),
        shared::UNKNOWN_AUTHORITY.odds(15),
    ],
    details: &[Detail::new(
        concat!(
            r#"(interface |link |device |addr: ")(?<device>cni0|flannel\.\d+|flannel-v6\.\d+|cilium_vxlan"#,
            r"|vxlan\.calico)\b"
        ),
        "{device} conflicts with what an earlier pod network left",
    )
    .check("`ip -d address show type vxlan`, and `ip address show {device}`.")
    .advice(
        "Delete the device of the earlier pod network with `ip link delete`, then restart the network plugin's \
                pod.",
    )],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowInspection,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    if context.stage == Stage::OtherCluster {
        return other_cluster(context);
    }
    // A join leaves these itself. They are a cause only once they have stopped one.
    let host = context.host.filter(|_| context.stage == Stage::Attempted && !context.is_adding())?;
    let refusal = |path: &&str| format!("{path} already exists");
    let boot_log = host.section(Section::BootLog)?;
    let path =
        marks::LEFTOVERS.iter().find(|path| host.presence(path).is_present() && boot_log.contains(&refusal(path)))?;
    let finding = context.confirmed(&CAUSE, "has files left by an earlier join: kubeadm refuses to overwrite them");
    Some(finding.with_evidence(&context.name, format!("kubeadm reported: {}", refusal(path))).suggest(
        "here",
        "Remove the leftover files and join the host again.",
        context.add_command(),
    ))
}

fn other_cluster(context: &HostContext) -> Option<Finding> {
    let cluster = context.cluster?;
    let own = context.credentials.as_ref().map(|credentials| {
        format!("{} is for {}", credentials.path, credentials.server.as_deref().unwrap_or("another server"))
    });
    let finding = context.confirmed(&CAUSE, "belongs to another cluster").with_evidence(
        &context.name,
        own.unwrap_or_else(|| "/etc/kubernetes/pki/ca.crt is not this cluster's CA".to_owned()),
    );
    let finding = finding.with_evidence(
        "cluster",
        format!("the context {} points to {}, which has a different CA", cluster.context, cluster.server),
    );
    let finding = finding.advise("here", "Check --context: the usual reason is that it names the wrong cluster.");
    let advice = "To move the host, first remove it from its current cluster: run joinctl remove with that cluster's \
        context, or kubeadm reset if that cluster no longer exists.";
    Some(finding.advise(&context.name, advice))
}
