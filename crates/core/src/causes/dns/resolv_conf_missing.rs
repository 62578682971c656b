use crate::causes::{Cause, LogWeight, Pattern, Rule, recovery, shared};
use crate::diagnose::links::Break;
use crate::diagnose::{Case, Stage};
use crate::facts::cluster::Node;
use crate::facts::host::Host;
use crate::plan::kubelet_flags;
use crate::report::Confidence::Confirmed;
use crate::report::{Finding, Grade};
use crate::shell;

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
    rule: Rule::Each(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

const OWN: &str = "/etc/resolv.conf";
const RESOLVED: &str = "/run/systemd/resolve/resolv.conf";

fn rule(case: &Case) -> Vec<Finding> {
    let Some(host) = case.host else { return Vec::new() };
    let link = host.basic("resolv_conf_link");
    let absence = link.map_or_else(
        || format!("{OWN} does not exist"),
        |target| format!("{OWN} links to {target}, which does not exist"),
    );
    let mut findings = case.each_break(|broken| {
        let Break::ResolvConfMissing = broken.kind else { return None };
        Some(restore(
            case,
            host,
            broken.finding(&CAUSE, Confirmed, format!("it has no {OWN}")).saw(&case.name, &absence),
        ))
    });
    let used = case
        .kubelet_setting("resolv-conf", "resolvConf")
        .filter(|_| case.stage == Stage::Joined)
        .unwrap_or_else(|| OWN.to_owned());
    let event = case
        .sandbox_failures()
        .into_iter()
        .map(|(_, event)| &event.message)
        .find(|message| message.contains("resolv.conf"));
    let finding = case
        .confirmed(&CAUSE, format!("cannot start pods: the kubelet needs {used} for each"))
        .saw_if("cluster", event);
    if used == OWN && !host.exists(OWN) {
        findings.push(restore(case, host, finding.saw(&case.name, absence)));
    } else if !used.is_empty() && is_absent(host, &used) {
        let finding = finding.saw(&case.name, format!("{used} does not exist"));
        findings.push(match host.exists(OWN) {
            true => kubelet_flags::with_fix(case, host, finding, ("resolv-conf", OWN.to_owned())),
            false => finding,
        });
    }
    findings
}

/// Only a path that was looked for can be called absent.
fn is_absent(host: &Host, path: &str) -> bool {
    if host.exists(path) {
        return false;
    }
    path == RESOLVED || host.kubelet_path_is_absent(path).unwrap_or_else(|| host.kubelet_flag("resolv-conf").is_none())
}

fn restore(case: &Case, host: &Host, finding: Finding) -> Finding {
    let is_resolveds = host.basic("resolv_conf_link").is_some_and(|target| target.contains("systemd/resolve"));
    if is_resolveds && host.service("systemd-resolved").is_some() {
        return finding.mend_by(
            &case.name,
            Grade::Consent,
            "Start systemd-resolved, which writes it",
            "systemctl enable --now systemd-resolved",
        );
    }
    let usable = |(node, peer): (&Node, &Host)| {
        let mut lists = [RESOLVED, OWN].into_iter().filter_map(|file| peer.name_servers(file));
        Some((
            node.name.clone(),
            lists.find(|servers| !servers.is_empty() && !servers.iter().any(|server| server.is_loopback()))?,
        ))
    };
    let Some((peer, servers)) = case.seen_peers().into_iter().find_map(usable) else { return finding };
    let command = format!(
        "rm -f {OWN} && printf 'nameserver %s\\n' {} >{OWN}",
        shell::words(servers.iter().map(ToString::to_string))
    );
    finding.mend_by(&case.name, Grade::Consent, format!("Write {OWN} with the name servers of {peer}"), command)
}
