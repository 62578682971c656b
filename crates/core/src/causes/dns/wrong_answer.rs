use joinctl_model::report::Confidence::{Confirmed, Likely};
use joinctl_model::report::{Finding, Grade};
use joinctl_model::step::{Step, StepKind};

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule};
use crate::context::HostContext;
use crate::links::{BrokenLink, LinkFault};
use crate::steps::files;

pub static CAUSE: Cause = Cause {
    name: "dns.wrong-answer",
    title: "The name resolves to the wrong address",
    explanation: "The name gives an address that is not the server's: an old line in /etc/hosts, a stale record, a \
        search domain with a wildcard, or a resolver that forwards to itself.",
    check: "Compare `getent hosts NAME` with `dig NAME` and with the server's real address.",
    advice: "Remove the wrong line from /etc/hosts, or correct the record or search domain.",
    patterns: &[
        Pattern::new(
            76,
            concat!(
                r#"https?://[\w-]+\.[\w.-]*[a-z][:/"]\S* dial tcp (127\.\d+\.\d+\.\d+|0\.0\.0\.0"#,
                r"|\[::1\]):\d+: .*refused"
            ),
        )
        .unless(r"://(localhost|lb-apiserver)"),
        Pattern::new(76, r"https?://localhost[:/]\S* dial tcp (\d|\d\d|1[013-9]\d|2\d\d)\.\d+\.\d+\.\d+:"),
        Pattern::new(
            70,
            concat!(
                r"plugin/loop: (Loop|Seen)|Forwarding loop detected|resolves to (a |the )?(loopback|127\.)",
                r"|POSSIBLE DNS SPOOFING"
            ),
        ),
        Pattern::new(
            30,
            concat!(
                r"(gcr\.io|k8s\.io|docker\.io|quay\.io|github\.com).*certificate is valid for ",
                r"|certificate is valid for \*\."
            ),
        ),
        Pattern::new(
            82,
            concat!(
                r"DNS not setup yet|placeholder IP|dial tcp 203\.0\.113\.123:",
                r"|placeholder (value|address) that kops",
                r"|resolves? to (the )?(wrong|a different|an unexpected) (IP|address)"
            ),
        ),
        Pattern::new(
            40,
            r"Hostname \S+ should resolve to|of the joining node does not resolve|dial tcp 127\.0\.1\.1:\d+",
        ),
        Pattern::new(
            19,
            concat!(
                r"https://[a-z][\w.-]*[a-z]:\d+\S* dial tcp [\d.]+:\d+: (i/o timeout|connect: (no route to host",
                r"|connection refused))"
            ),
        )
        .unless(r"://localhost"),
    ],
    rule: Rule::EachBrokenLink(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext, broken: &BrokenLink) -> Option<Finding> {
    let LinkFault::WrongAnswer { right, line } = &broken.kind else { return None };
    let name = &broken.listener;
    let wrong = broken.destination();
    let Some(hosts) = line.as_ref().and_then(|_| context.host?.file("/etc/hosts")) else {
        let finding = broken.finding(&CAUSE, Likely, format!("its name server resolves {name} to {wrong}"));
        return Some(
            finding.advise(&context.name, format!("Correct the record to {right}, or use another name server.")),
        );
    };
    let commands = files::edit("/etc/hosts", Some(hosts), &format!("{}{right} {name}", without_name(hosts, name)));
    let step = Step::script(StepKind::Hosts, format!("Point {name} at {right} in /etc/hosts"), commands);
    Some(broken.finding(&CAUSE, Confirmed, format!("/etc/hosts maps {name} to {wrong}")).fix_with(
        &context.name,
        Grade::Consent,
        Some(step),
        None,
    ))
}

/// Other names on the same line keep their address.
fn without_name(hosts: &str, name: &str) -> String {
    let rewrite = |line: &str| {
        let (entry, comment) = line.split_at(line.find('#').unwrap_or(line.len()));
        let words: Vec<&str> = entry.split_whitespace().collect();
        let kept: Vec<&str> = words.iter().copied().filter(|word| !word.eq_ignore_ascii_case(name)).collect();
        match kept.len() {
            length if length == words.len() => format!("{line}\n"),
            ..=1 => format!("# {line}\n"),
            _ => format!("{}\n", format!("{} {comment}", kept.join(" ")).trim_end()),
        }
    };
    hosts.lines().map(rewrite).collect()
}
