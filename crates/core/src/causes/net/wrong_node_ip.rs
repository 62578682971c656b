use joinctl_model::link::Link;
use joinctl_model::report::Confidence::Likely;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail, LogWeight, Rule, flag_fix, shared};
use crate::context::HostContext;
use crate::links::{BrokenLink, LinkFault};
use crate::steps::kubelet_flags;

pub static CAUSE: Cause = Cause {
    name: "net.wrong-node-ip",
    title: "The node advertises an address that others cannot use",
    explanation: "On a machine with several interfaces, the kubelet or the CNI picked the wrong one: a NAT address \
        that every VM shares, for example. Logs, exec and pod traffic then go to the wrong place.",
    check: "Compare INTERNAL-IP in `kubectl get nodes -o wide` with `ip -br address` on the node.",
    advice: "Set the kubelet's `--node-ip`, and the CNI's interface, to the address that the other nodes reach.",
    explained_by: &["net.interface-missing"],
    patterns: &[
        Pattern::new(
            76,
            concat!(
                r"could not find the requested resource \( ?pods/log",
                r"|unable to upgrade connection: pod does not exist"
            ),
        )
        .on(Link::Kubelet),
        Pattern::new(
            90,
            concat!(
                r"not found in the host's network interfaces|failed to validate (secondary)?nodeIP",
                r"|is already using the IPv[46] address|can't get ip address of node",
                r"|host IP unknown; known addresses|no preferred addresses found",
                r"|failed to find (the )?interface (with|for|matching)|Unable to auto-detect an IPv4 address",
                r"|failed to get node address from cloud provider that matches ip",
                r"|unable to find interface with ip"
            ),
        ),
        Pattern::new(75, r"listen tcp \S+ bind: cannot assign requested address"),
        Pattern::new(
            80,
            concat!(
                r"failed to find kubelet node IP from cloud provider",
                r"|provided node ip for node \S+ is not valid"
            ),
        ),
        // VirtualBox and QEMU give this address to every guest.
        Pattern::new(84, r"dial tcp 10\.0\.2\.15:\d+"),
        Pattern::new(
            40,
            concat!(
                r"error dialing backend: dial tcp: lookup ",
                r"|:10250\b.*(certificate is valid for|doesn't contain any IP SANs)",
                r"|not a member of the etcd cluster\. Found"
            ),
        ),
        Pattern::new(
            82,
            concat!(
                r"in ansible_(facts\W+)?all_ipv4_addresses|do not contain '[\d.]+'",
                r"|privateAddress \S+ is not unique|could not match pattern .* network interfaces",
                r"|failed to find IPv[46] address for interface|error looking up interface",
                r"|Could not find valid interface matching",
                r"|unable to (detect|determine) (the )?(node|host|private) (IP|address)|node.?IP.* (is not (valid",
                r"|assigned|configured)|doesn't match|does not match|must share the same IP version)",
                r"|cannot use \S+ as the bind address|has the same IP \S+ as"
            ),
        ),
        Pattern::new(
            45,
            concat!(
                r"(server address|load balancer|advertis\w+|endpoint|node IP|InternalIP",
                r"|public address).*\b10\.0\.2\.15\b|has incorrect IP version"
            ),
        ),
        Pattern::new(24, r"certificate is valid for .*, not \d|validate certificate for [\d.]+ because"),
        Pattern::new(
            52,
            concat!(
                r"Using autodetected IPv4 address on interface (docker\d|br-[0-9a-f]{12}|virbr\d|nodelocaldns",
                r"|kube-ipvs\d)"
            ),
        )
        .warning(),
        Pattern::new(
            72,
            concat!(
                r"Unexpected connect from unknown address",
                r"|(failed|unable) to determine (the )?IPv[46] (address )?of \S+",
                r"|(IPv[46]|node) address could not be derived"
            ),
        ),
        shared::PEERS_SILENT.odds(45),
        shared::KUBELET_UNANSWERED.odds(34),
        shared::KUBELET_REFUSED.odds(25),
        shared::SERVICE_UNANSWERED.odds(15),
        shared::NO_ROUTE_TO_HOST.odds(10),
        shared::UNANSWERED.odds(5),
        shared::CALICO_NOT_READY.odds(27),
        shared::ABOUT_NODE_IP.odds(11),
    ],
    details: &[Detail::new(
        r"already using the IPv[46] address (?<address>[\da-f.:]*[\da-f])",
        "another node already uses {address}",
    )
    .check("`ip -br address` on both nodes shows which interface has {address}.")],
    rule: Rule::EachBrokenLink(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext, broken: &BrokenLink) -> Option<Finding> {
    let LinkFault::WrongNodeIp { right } = broken.kind else { return None };
    let finding = broken.finding(&CAUSE, Likely, "it advertises an address that others cannot use");
    let finding = finding.fixed_by_add(context.request().spec.ip.is_some());
    let Some((host, right)) = context.host.zip(right) else { return Some(finding) };
    Some(flag_fix::with_fix(context, host, finding, kubelet_flags::node_ip_flag(host, right)))
}
