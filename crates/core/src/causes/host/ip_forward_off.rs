use joinctl_model::report::{Finding, Grade};

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, recovery, shared};
use crate::context::{HostContext, Stage};
use crate::steps::kernel;

pub static CAUSE: Cause = Cause {
    name: "host.ip-forward-off",
    title: "IP forwarding is off",
    explanation: "The kernel does not route packets between interfaces, so pods cannot reach anything beyond their \
        node.",
    check: "`sysctl net.ipv4.ip_forward net.ipv6.conf.all.forwarding`",
    advice: "Turn forwarding on, and persist it in /etc/sysctl.d, and check that no later file there overrides it.",
    command: Some("sysctl -w net.ipv4.ip_forward=1"),
    recovered_by: &[recovery::REGISTERED],
    patterns: &[
        Pattern::sure(r"/(ip_forward|forwarding) contents are not set to 1"),
        Pattern::new(
            85,
            r"IPv4 forwarding is disabled|\bip.forwarding (is )?(disabled|not enabled)|ip_forward ?= ?0\b",
        ),
        Pattern::new(
            82,
            concat!(
                r"(ip_forward|IP forwarding).* (is not set to 1|must be (enabled|1)|should be (enabled|1",
                r"|set to 1)|is (off|not set))|FileContent--proc-sys-net-ipv[46]\S*forward"
            ),
        ),
        shared::ABOUT_FORWARDING.odds(15),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let host = context.set_up_host().filter(|host| host.has_tool("kubeadm") || context.stage == Stage::Joined)?;
    let needed = context.cluster.map_or_else(|| vec![kernel::IPV4_FORWARDING], kernel::forwarding);
    let off: Vec<_> = needed.into_iter().filter(|(key, ..)| host.kernel().sysctl(key) == Some("0")).collect();
    let (key, ..) = off.first()?;
    let set_by = host
        .kernel()
        .sysctl_at_boot(key)
        .filter(|(value, _)| *value == "0")
        .map(|(_, file)| format!("{file} sets it to 0 at boot"));
    let finding = context
        .confirmed(&CAUSE, "does not forward packets: pods cannot reach anything beyond it")
        .with_evidence(&context.name, format!("{key} is 0"));
    let finding = finding.with_optional_evidence(&context.name, set_by).fixed_by_add(true);
    Some(finding.fix_with(
        &context.name,
        Grade::Safe,
        kernel::set_sysctls(Some(host), &off),
        Some(format!("sysctl -w {key}=1")),
    ))
}
