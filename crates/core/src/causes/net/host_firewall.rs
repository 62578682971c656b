use joinctl_model::firewall::Manager;
use joinctl_model::report::Confidence::{Confirmed, Likely};
use joinctl_model::report::{Finding, Grade};

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, shared};
use crate::context::HostContext;
use crate::links::{BrokenLink, LinkFault};

pub static CAUSE: Cause = Cause {
    name: "net.host-firewall",
    title: "The host's own firewall blocks the connection",
    explanation: "A rule of nftables, iptables, firewalld or ufw on one of the two machines drops or rejects the \
        traffic. A reject by firewalld appears as \"no route to host\".",
    check: "On both machines, read `nft list ruleset`, `iptables-save`, `firewall-cmd --list-all` or `ufw status \
        verbose` for that port.",
    advice: "Open the port in the host's firewall, and let it forward the pod and service ranges. Leave the firewall \
        on.",
    patterns: &[
        Pattern::new(
            80,
            concat!(
                r"\[UFW BLOCK\].* DPT=(6443|10250|2379|2380|8472|4789|9345|179|5473|4240|51820)\b",
                r"|_REJECT: .* DPT=(6443|10250|2379|2380|8472|4789|9345|179|5473|4240|51820)\b",
                r"|_DROP: .* DPT=(6443|10250|2379|2380|8472|4789|9345)\b"
            ),
        ),
        Pattern::new(
            75,
            r"Destination Host Prohibited|admin prohibited filter|host \S+ unreachable - admin prohibited",
        ),
        Pattern::new(60, r"(dial|write) (tcp|udp) \S+ (connect|write|sendto|sendmsg): operation not permitted"),
        Pattern::new(60, r"firewalld is active, please ensure ports").warning(),
        Pattern::new(20, r"read udp \S+:53: i/o timeout"),
        Pattern::new(
            62,
            concat!(
                r"(firewalld|ufw|iptables) (is )?(blocking|blocked|rejects?)",
                r"|blocked by (firewalld|ufw|iptables|nftables)|(ping: )?sendmsg: Operation not permitted"
            ),
        ),
        shared::NO_ROUTE_TO_HOST.odds(56),
        shared::PEERS_SILENT.odds(35),
        shared::KUBELET_UNANSWERED.odds(35),
        shared::SERVICE_UNANSWERED.odds(34),
        shared::UNANSWERED.odds(28),
        shared::DEADLINE.odds(25),
        shared::CUT_OFF.odds(15),
        shared::REFUSED.odds(14),
        shared::DISCOVERY_STALLS.odds(22),
        shared::CALICO_NOT_READY.odds(26),
    ],
    details: &[shared::DIALLED],
    rule: Rule::EachBrokenLink(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext, broken: &BrokenLink) -> Option<Finding> {
    let LinkFault::HostFirewall { stop, allow, proven } = &broken.kind else { return None };
    let why = format!("its own firewall {} the traffic", if stop.rejects { "rejects" } else { "drops" });
    let mut finding =
        broken.finding(&CAUSE, if *proven { Confirmed } else { Likely }, why).with_evidence(&context.name, &stop.quote);
    // A manager that was switched on is one fault, however many of its rules are in the way.
    finding.relations.fault = match stop.manager {
        Manager::Ufw => "ufw".to_owned(),
        Manager::Firewalld { .. } => "firewalld".to_owned(),
        _ => stop.quote.clone(),
    };
    let saved_rules = match stop.manager {
        Manager::Nftables => Some("/etc/nftables.conf"),
        Manager::Iptables => Some("the saved iptables rules"),
        _ => None,
    };
    if allow.is_empty() {
        return Some(
            finding.advise(&context.name, format!("Allow {} in the tool that created that rule.", broken.port)),
        );
    }
    let finding = finding.fix_with_command(
        &context.name,
        Grade::Consent,
        "Allow only this traffic in the firewall",
        allow.join(" && "),
    );
    Some(saved_rules.into_iter().fold(finding, |finding, file| {
        finding.advise(&context.name, format!("Add the same rule to {file}, or it will be lost at the next reboot."))
    }))
}
