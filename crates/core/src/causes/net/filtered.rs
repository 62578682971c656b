use joinctl_model::link::Link;
use joinctl_model::report::Confidence::{Confirmed, Likely};
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule, shared};
use crate::context::HostContext;
use crate::links::{BrokenLink, LinkFault, return_proxy};

pub static CAUSE: Cause = Cause {
    name: "net.filtered",
    title: "Packets are dropped on the network path",
    explanation: "A connection gets no answer at all. Most often a security group, a network ACL or a firewall \
        between the two machines drops it.",
    check: "Connect to the port from the failing machine and from a machine near the server (`nc -vz -w5 HOST PORT`). \
        Run `tcpdump -n port PORT` on the server to see whether any packets arrive.",
    advice: "Allow the port from the client's address in each security group, ACL and firewall on the network path.",
    explained_by: &[
        "net.host-firewall",
        "net.proxy",
        "net.ipv6-blocked",
        "net.cidr-overlap",
        "net.wrong-node-ip",
        "dns.wrong-answer",
        "net.mtu",
    ],
    patterns: &[
        Pattern::new(62, r"Unable to setup return proxy").on(Link::ReturnProxy),
        Pattern::new(
            60,
            concat!(
                r"blocked by (the |a |your )?(firewall|network security|security group)|Action: Deny\b",
                r"|Communication administratively prohibited|Packet filtered"
            ),
        ),
        Pattern::new(55, r"Failed to check .*port.*etcd|is not able to connect to the following ports")
            .on(Link::EtcdPeer),
        Pattern::new(40, r"read tcp \S+ i/o timeout|net/http: timeout awaiting response headers")
            .unless(r"probe failed|TLS handshake error")
            .symptom(),
        Pattern::new(25, r"read udp \S+:53: i/o timeout|timed out; no servers could be reached"),
        Pattern::new(
            46,
            concat!(
                r"error dialing backend: (dial timeout|context deadline|EOF|timeout)|dial timeout, backstop",
                r"|Timeout: request did not complete within"
            ),
        )
        .symptom(),
        Pattern::new(
            58,
            concat!(
                r"Timed out waiting for return proxy|Can't access KubeAPI port",
                r"|check network policies and firewall rules|(nc|ncat|telnet): .*(timed out|TIMEOUT)",
                r"|\d+/(tcp|udp) +filtered|100% packet loss|Failed to connect to \S+ port \d+ after \d{5,} ms"
            ),
        )
        .unless(r"refused|no route|unreachable"),
        Pattern::new(
            56,
            concat!(
                r"command terminated with exit status=(9|2[0-35-9]|31|3[35-7]|4[12]|7[01]|83|99|117|205|211)\b",
                r"|(CniDownload|AptUpdate|K8SDownload|AptInstall)Timeout\w*Error|ClusterUnreachable"
            ),
        ),
        Pattern::new(22, r"Back-off pulling image|ImagePullBackOff"),
        Pattern::new(
            55,
            concat!(
                r"operation error (ec2imds|EC2|EKS|STS|SSM): .*(deadline exceeded|request canceled",
                r"|exceeded maximum number of attempts.*send request)"
            ),
        )
        .unless(r"StatusCode: [45]"),
        shared::AKS_NO_EGRESS.odds(68),
        shared::UNANSWERED_ABROAD.odds(62),
        shared::SERVICE_UNANSWERED.odds(61),
        shared::KUBELET_UNANSWERED.odds(61),
        shared::UNANSWERED.odds(60),
        shared::SSH_NO_GREETING.odds(45),
        shared::NO_REASON_GIVEN.odds(45),
        shared::DEADLINE.odds(45),
        shared::PEERS_SILENT.odds(42),
        shared::SSH_WAIT.odds(40),
        shared::EKS_JOIN_FAILED.odds(40),
        shared::CUT_OFF.odds(35),
        shared::SSH_JUMP_CLOSED.odds(30),
        shared::PEER_UNREACHABLE.odds(28),
        shared::NO_NODE_FOR_MACHINE.odds(28),
        shared::ETCD_CHECK_FAILS.odds(25),
        shared::SSH_HUNG_UP.odds(22),
        shared::HANDSHAKE_STALLS.odds(20),
        shared::REFUSED.odds(10),
        shared::JOIN_TIMED_OUT.odds(33),
        shared::DISCOVERY_STALLS.odds(29),
        shared::CALICO_NOT_READY.odds(24),
    ],
    details: &[shared::DIALLED],
    rule: Rule::EachBrokenLink(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext, broken: &BrokenLink) -> Option<Finding> {
    let LinkFault::Filtered { by } = &broken.kind else { return None };
    if !broken.blocking_rules.is_empty() {
        return Some(blocked_by_cloud(broken));
    }
    let Some((machine, stop)) = by else {
        let traffic = match broken.link {
            Link::Overlay if broken.address.is_none() => format!("{} between all nodes, both ways", broken.port),
            _ => format!("{} from {} to {}", broken.port, broken.dialler, broken.destination()),
        };
        let finding = broken.finding(&CAUSE, Likely, format!("something on the network path blocks {}", broken.port));
        let finding = finding
            .advise("the network", format!("Allow {traffic} in the security group or firewall on the network path."));
        return Some(
            return_proxy::advice(context, broken)
                .into_iter()
                .fold(finding, |finding, (text, command)| finding.suggest("here", text, command)),
        );
    };
    let finding = broken
        .finding(&CAUSE, Confirmed, format!("the firewall of {machine} blocks {}", broken.port))
        .with_evidence(machine, &stop.quote);
    Some(match &stop.allow {
        Some(command) => finding.suggest(machine, "Allow this traffic.", command),
        None => finding.advise(machine, format!("Change that rule to allow {}.", broken.port)),
    })
}

fn blocked_by_cloud(broken: &BrokenLink) -> Finding {
    let is_sure = broken.is_probed && broken.blocking_rules.iter().any(|(_, blocking_rule)| blocking_rule.is_sure());
    let cloud = broken.blocking_rules.first().map_or("the cloud", |(cloud, _)| cloud.name());
    let why = format!("the security rules in {cloud} block {}", broken.port);
    let finding = broken.finding(&CAUSE, if is_sure { Confirmed } else { Likely }, why);
    broken.blocking_rules.iter().fold(finding, |finding, (_, blocking_rule)| match &blocking_rule.command {
        Some(command) => finding.suggest("here", "Allow only this traffic.", command),
        None => finding.advise("the network", format!("Change or add a security rule to allow {}.", broken.port)),
    })
}
