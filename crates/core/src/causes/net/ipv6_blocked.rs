use joinctl_model::report::Confidence::Confirmed;
use joinctl_model::report::{Finding, Grade};
use joinctl_model::step::{Step, StepKind};

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule};
use crate::context::HostContext;
use crate::links::{BrokenLink, LinkFault};
use crate::steps::files;

const APT_FILE: &str = "/etc/apt/apt.conf.d/99-joinctl-ipv4";
const APT_SETTING: &str = "Acquire::ForceIPv4 \"true\";";

pub static CAUSE: Cause = Cause {
    name: "net.ipv6-blocked",
    title: "IPv6 is preferred but does not work",
    explanation: "The name has an IPv6 address and the host tries that one, but IPv6 is unrouted, filtered or \
        refused there.",
    check: "Compare `curl -6` with `curl -4` on the same URL.",
    advice: "Repair IPv6 routing, or prefer IPv4: `precedence ::ffff:0:0/96 100` in /etc/gai.conf, and \
        `Acquire::ForceIPv4` for apt.",
    patterns: &[
        Pattern::new(
            77,
            concat!(
                r"dial tcp6? \[[23][0-9a-f]{3}:[0-9a-f:]+\]:\d+: (connect: )?(network is unreachable|no route",
                r"|i/o timeout|cannot assign|connection timed out|permission denied)",
                r"|Cannot initiate the connection to \S+ \([23][0-9a-f]{3}:",
                r"|Could not connect to \S+ \([23][0-9a-f]{3}:|Failed to connect to [23][0-9a-f]{3}:[0-9a-f:]+",
                r"|connect to [23][0-9a-f]{3}:[0-9a-f:]+ port \d+ .*failed",
                r"|connect to address [23][0-9a-f]{3}:[0-9a-f:]+"
            ),
        ),
        Pattern::new(66, r"403 +Forbidden \[IP: [23][0-9a-f]{3}:"),
        Pattern::new(50, r"address family not supported by protocol").unless(r"(sshd|rpcbind|chronyd|nginx)"),
        Pattern::new(
            52,
            concat!(
                r"dial tcp6? \[[0-9a-f:]+\]:\d+: connect: (network is unreachable",
                r"|cannot assign requested address)|\([0-9a-f]{4}:[0-9a-f:]+\)\. - connect|IPv6 is disabled",
                r"|ipv6: .*permission denied.*route"
            ),
        ),
        Pattern::new(
            72,
            concat!(
                r"Trying \[?[23][0-9a-f]{3}:[0-9a-f:]+.*(unreachable|timed out)",
                r"|Connecting to \S+ .*\|[23][0-9a-f]{3}:.*failed",
                r"|connect to host [23][0-9a-f]{3}:[0-9a-f:]+ port \d+: (Network|No route|Connection timed)",
                r"|\[IP: [23][0-9a-f]{3}:.*(timed out|failed)|Connection failed \[IP: [23][0-9a-f]{3}:"
            ),
        ),
        Pattern::new(
            40,
            concat!(
                r"dial tcp6? \[f[cde][0-9a-f:]+(%\w+)?\]:\d+: |no IPv6 address was found on node",
                r"|has incorrect IP version|read tcp \[[23][0-9a-f]{3}:"
            ),
        ),
        Pattern::new(55, r"Immediate connect fail for [23][0-9a-f]{3}:"),
    ],
    rule: Rule::EachBrokenLink(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext, broken: &BrokenLink) -> Option<Finding> {
    let LinkFault::Ipv6 = broken.kind else { return None };
    let finding = broken.finding(
        &CAUSE,
        Confirmed,
        format!("{} fails over IPv6, which the host prefers, but works over IPv4", broken.listener),
    );
    Some(match broken.program {
        "apt" => {
            let step = Step::script(StepKind::Fix, "Make apt use IPv4", files::put(APT_FILE, APT_SETTING));
            finding.fix_with(&context.name, Grade::Safe, Some(step), Some(format!("echo '{APT_SETTING}' >{APT_FILE}")))
        }
        "dnf" => {
            finding.suggest(&context.name, "Make dnf use IPv4.", "dnf config-manager --save --setopt=ip_resolve=4")
        }
        _ => finding.advise(
            &context.name,
            format!("Fix the IPv6 path to {0}, or give {0} only its IPv4 address in /etc/hosts.", broken.listener),
        ),
    })
}
