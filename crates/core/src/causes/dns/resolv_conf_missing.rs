use joinctl_model::facts::cluster::Node;
use joinctl_model::facts::host::Host;
use joinctl_model::report::Confidence::Confirmed;
use joinctl_model::report::{Finding, Grade};
use joinctl_model::shell;
use joinctl_model::step::{Step, StepKind};

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, flag_fix, recovery, shared};
use crate::context::{HostContext, Stage, kubelet_settings, other_nodes, workload};
use crate::links::{LinkFault, Links};
use crate::steps::files;

pub static CAUSE: Cause = Cause {
    name: "dns.resolv-conf-missing",
    title: "The resolver file is missing or empty",
    explanation: "The kubelet builds each pod's DNS settings from a file on the node. When that file is absent, no \
        pod can start, though the Node is Ready. A cluster-wide setting may name systemd-resolved's file on a node \
        that does not run it.",
    check: "Find `resolvConf` in the file that the kubelet's `--config` names, then `ls -lL` that path.",
    advice: "Restore the file, or set the kubelet's `resolvConf` to one that exists on this node, and restart the \
        kubelet.",
    recovered_by: &[recovery::SANDBOX_RUNS],
    patterns: &[
        Pattern::sure(concat!(
            r"(open|stat) (/etc|/run/systemd/resolve|/run/resolvconf",
            r"|/run/NetworkManager)/(stub-)?resolv\.conf: no such file"
        )),
        Pattern::new(
            90,
            concat!(
                r"resolv\.conf'?: no such file|Could not open resolv conf|no nameservers found",
                r"|resolv\.conf.* (does not exist|is empty|is missing)"
            ),
        )
        .unless(r"/sandboxes/|/containers/"),
        Pattern::new(
            84,
            concat!(
                r"nameserver should not be empty",
                r"|resolv\.conf.*(too many levels of symbolic|no nameserver|dangling)"
            ),
        ),
        shared::LOOPBACK_RESOLVER.odds(93),
        shared::RESOLVER_FAILED.odds(12),
        shared::ABOUT_RESOLV_CONF.odds(12),
    ],
    rule: Rule::EachWithLinks(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

const ETC_RESOLV_CONF: &str = "/etc/resolv.conf";
const RESOLVED: &str = "/run/systemd/resolve/resolv.conf";

fn rule(context: &HostContext, links: &Links) -> Vec<Finding> {
    let Some(host) = context.host else { return Vec::new() };
    let link = host.basic("resolv_conf_link");
    let absence = link.map_or_else(
        || format!("{ETC_RESOLV_CONF} does not exist"),
        |target| format!("{ETC_RESOLV_CONF} links to {target}, which does not exist"),
    );
    let mut findings = links.each_broken(|broken| {
        let LinkFault::ResolvConfMissing = broken.kind else { return None };
        Some(restore(
            context,
            host,
            broken
                .finding(&CAUSE, Confirmed, format!("it has no {ETC_RESOLV_CONF}"))
                .with_evidence(&context.name, &absence),
        ))
    });
    let used = kubelet_settings::get(context, "resolv-conf", "resolvConf")
        .filter(|_| context.stage == Stage::Joined)
        .unwrap_or_else(|| ETC_RESOLV_CONF.to_owned());
    let event = workload::sandbox_failures(context)
        .into_iter()
        .map(|(_, event)| &event.message)
        .find(|message| message.contains("resolv.conf"));
    let finding = context
        .confirmed(&CAUSE, format!("cannot start pods: the kubelet needs {used} for each pod"))
        .with_optional_evidence("cluster", event);
    if used == ETC_RESOLV_CONF && host.presence(ETC_RESOLV_CONF).is_absent() {
        findings.push(restore(context, host, finding.with_evidence(&context.name, absence)));
    } else if !used.is_empty() && host.kubelet().resolv_conf_presence(&used).is_absent() {
        let finding = finding.with_evidence(&context.name, format!("{used} does not exist"));
        findings.push(match host.presence(ETC_RESOLV_CONF).is_present() {
            true => flag_fix::with_fix(context, host, finding, ("resolv-conf", ETC_RESOLV_CONF.to_owned())),
            false => finding,
        });
    }
    findings
}

fn restore(context: &HostContext, host: &Host, finding: Finding) -> Finding {
    let links_to_resolved = host.basic("resolv_conf_link").is_some_and(|target| target.contains("systemd/resolve"));
    if links_to_resolved && host.systemd().service("systemd-resolved").is_some() {
        return finding.fix_with_command(
            &context.name,
            Grade::Consent,
            "Start systemd-resolved, which writes /etc/resolv.conf",
            "systemctl enable --now systemd-resolved",
        );
    }
    let usable = |(node, peer): (&Node, &Host)| {
        let mut lists = [RESOLVED, ETC_RESOLV_CONF].into_iter().filter_map(|file| peer.resolver().name_servers(file));
        Some((
            node.name.clone(),
            lists.find(|servers| !servers.is_empty() && !servers.iter().any(|server| server.is_loopback()))?,
        ))
    };
    let Some((peer, servers)) = other_nodes::logged_in(context).into_iter().find_map(usable) else { return finding };
    let by_hand = format!(
        "rm -f {ETC_RESOLV_CONF} && printf 'nameserver %s\\n' {} >{ETC_RESOLV_CONF}",
        shell::words(servers.iter().map(ToString::to_string))
    );
    let text: String = servers.iter().map(|server| format!("nameserver {server}\n")).collect();
    // It may be a link that leads nowhere, which `put` would follow.
    let commands = shell::call("rm -f", [ETC_RESOLV_CONF]) + &files::put(ETC_RESOLV_CONF, &text);
    let step =
        Step::script(StepKind::Fix, format!("Write {ETC_RESOLV_CONF} with the name servers of {peer}"), commands);
    finding.fix_with(&context.name, Grade::Consent, Some(step), Some(by_hand))
}
