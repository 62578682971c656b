use joinctl_model::facts::cni;
use joinctl_model::report::{Finding, Grade};
use joinctl_model::step::Step;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail, LogWeight, Rule, recovery, shared};
use crate::context::{HostContext, kubelet_settings};
use crate::steps::kernel::{self, Sysctl};

pub static CAUSE: Cause = Cause {
    name: "host.sysctl",
    title: "A kernel setting is wrong",
    explanation: "A sysctl has a value that the kubelet, kube-proxy or the CNI cannot work with: bridged traffic \
        that bypasses iptables, or a default that `protectKernelDefaults` will not change.",
    check: "`sysctl NAME` for the setting that the error names.",
    advice: "Set the value in a file under /etc/sysctl.d, and load it.",
    command: Some("sysctl --system"),
    recovered_by: &[recovery::REGISTERED],
    patterns: &[
        Pattern::sure(r"bridge-nf-call-ip6?tables contents are not set to 1|invalid kernel flag: "),
        Pattern::new(
            80,
            concat!(
                r"nf_conntrack: (nf_conntrack: )?table full|neighbou?r table overflow",
                r"|rp_filter.* (is set to|must be|should be)|RPF check is set to 'loose'",
                r"|open /proc/sys/\S+ (permission denied|read-only file system)",
                r"|bridge-nf-call-ip6?tables (is disabled|= 0)",
                r"|could not create session key: disk quota exceeded|max_map_count \[\d+\] is too low"
            ),
        )
        .unless(r"running in UserNS, ignoring"),
        Pattern::new(
            82,
            concat!(
                r"kernel parameters?.* (not set|must be|should be|expected)|invalid kernel parameter",
                r"|protect-kernel-defaults.*(expected|invalid)|sysctl: permission denied",
                r"|failed to (set|write) sysctl|Failed to reload sysctl|can't set sysctl",
                r"|nf_conntrack/parameters/hashsize:|arp_cache: neighbor table|unable to join session keyring",
                r"|max_user_namespaces|nf_conntrack_max: (permission denied|read-only)"
            ),
        )
        .unless(r"no such file"),
        Pattern::new(44, r"missing br.netfilter module or unset sysctl"),
        Pattern::new(20, r"bridge-nf-call-ip6?tables does not exist"),
        Pattern::new(70, r#"command terminated with exit status=(103)\b|"ExitCode": ?"(103)""#),
        shared::OPEN_FILES.odds(30),
        shared::ABOUT_SYSCTLS.odds(11),
    ],
    details: &[
        Detail::new(
            r"kernel parameter value (?<key>[\w.]+)=(?<found>\d+) - expected (?<wanted>\d+)",
            "{key} is {found}, and must be {wanted}",
        )
        .check("`sysctl {key}`")
        .advice("Set it now, and in a file in /etc/sysctl.d. Do the same for any other setting in the evidence.")
        .command("sysctl -w {key}={wanted}"),
        Detail::new(
            r"kernel flag: (?<key>[\w/]+), expected value: (?<wanted>\d+), actual value: (?<found>\d+)",
            "{key} is {found}, and must be {wanted}",
        )
        .check("`sysctl {key}`")
        .advice("Set it now, and in a file in /etc/sysctl.d. Do the same for any other setting in the evidence.")
        .command("sysctl -w {key}={wanted}"),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let host = context.set_up_host()?;
    let is_wrong = |(key, value, _): &Sysctl| host.kernel().sysctl(key).is_some_and(|set| set != *value);
    let protects_defaults = kubelet_settings::get(context, "protect-kernel-defaults", "protectKernelDefaults")
        .is_some_and(|set| set == "true")
        && host.listener(10250).is_none();
    let wrong_defaults: Vec<Sysctl> =
        kernel::KUBELET_DEFAULTS.into_iter().filter(|sysctl| protects_defaults && is_wrong(sysctl)).collect();
    let (finding, wrong) = match wrong_defaults.is_empty() {
        false => (
            context.confirmed(
                &CAUSE,
                "cannot start its kubelet: protectKernelDefaults requires different kernel settings",
            ),
            wrong_defaults,
        ),
        true if cni::uses_bridge(host) && is_wrong(&kernel::BRIDGE_FILTERING) => (
            context.likely(
                &CAUSE,
                "does not filter bridged packets: its pods cannot use Services whose endpoints are on this node",
            ),
            vec![kernel::BRIDGE_FILTERING],
        ),
        true => return None,
    };
    let finding = wrong.iter().fold(finding, |finding, (key, value, _)| {
        finding.with_evidence(
            &context.name,
            format!("{key} is {}, not {value}", host.kernel().sysctl(key).unwrap_or_default()),
        )
    });
    let by_hand = format!(
        "sysctl -w {}",
        wrong.iter().map(|(key, value, _)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
    );
    Some(finding.fixed_by_add(true).fix_with(
        &context.name,
        Grade::Safe,
        kernel::set_sysctls(Some(host), &wrong).map(Step::then_restart_kubelet),
        Some(by_hand),
    ))
}
