use joinctl_model::facts::host::etcd::MANIFEST;
use joinctl_model::facts::host::{Host, Section};
use joinctl_model::link::Link;
use joinctl_model::report::{CauseFamily, Confidence, Finding, Grade, Root};
use joinctl_model::shell;

use crate::causes::pattern::Pattern;
use crate::causes::{self, Cause, Rule, recovery, shared};
use crate::context::{HostContext, control_plane, etcd_members};
use crate::links::{BrokenLink, LinkFault, Links};

pub static CAUSE: Cause = Cause {
    name: "etcd.down",
    title: "etcd is not running",
    explanation: "An etcd member is not serving requests. Without it the API server on that machine cannot start.",
    check: "`crictl ps -a --name etcd` or `systemctl status etcd`, and that member's log.",
    advice: "Fix the error in etcd's log (its disk, certificates or peer addresses), then start etcd.",
    explained_by: &["etcd.no-quorum", "etcd.stale-member", "host.disk-full", "tls.cert-expired"],
    recovered_by: &[recovery::ETCD_SERVING],
    patterns: &[
        Pattern::new(
            77,
            concat!(
                r":2379\b.*connection refused|connection refused.*:2379\b",
                r"|etcd cluster is unavailable or misconfigured",
                r"|etcd\.service: (Failed with|Main process exited)|Job for etcd\.service failed",
                r"|Failed to start etcd|\[-\]etcd failed|Unable to create storage backend",
                r"|wal: (crc mismatch|file not found)|failed to (recover v3 backend|find database snapshot)",
                r"|Etcd Cluster is not healthy$"
            ),
        )
        .unless(r"Failed to check")
        .on(Link::EtcdClient),
        Pattern::new(
            42,
            concat!(
                r"Failed to test (data store|etcd) connection|is unhealthy: failed to (commit|connect)",
                r"|failed to get etcd status|timeout waiting for etcd cluster to be available",
                r"|failed to bring up Etcd Plane|error creating (storage factory|leases).*deadline"
            ),
        )
        .on(Link::EtcdClient)
        .symptom(),
        Pattern::new(
            74,
            concat!(
                r"etcd is not running on host|etcd cluster is unhealthy: hosts|Failed to start .*\betcd\b",
                r"|(panic|fatal).*(tocommit\(\d+\) is out of range|freepages: failed|bbolt|walpb: crc mismatch)",
                r"|snapshot file doesn't exist|\[ERROR ExternalEtcdVersion\]",
                r"|etcd endpoints? .*(is|are) (unavailable|unreachable|not healthy)"
            ),
        ),
        shared::ETCD_CHECK_FAILS.odds(40),
        shared::PEER_UNREACHABLE.odds(35),
        shared::SLOW_DISK_OR_CPU.odds(25),
        shared::LOCAL_API_REFUSED.odds(30),
        shared::API_WITHOUT_STORE.odds(32),
    ],
    rule: Rule::EachWithLinks(rule),
    ..Cause::BLANK
};

/// Without these, a static pod cannot run.
const STATIC_POD_ROOTS: &[Root] = &[
    Root::Family(CauseFamily::Kubelet),
    Root::Family(CauseFamily::Runtime),
    Root::Cause(&causes::host::disk_full::CAUSE),
    Root::Cause(&causes::host::swap_on::CAUSE),
];

fn rule(context: &HostContext, links: &Links) -> Vec<Finding> {
    let behind_the_api = links.each_broken(|broken| {
        let LinkFault::StoreSilent = broken.kind else { return None };
        let mut finding =
            broken.finding(&CAUSE, Confidence::Possible, "the API server responds, but cannot read from etcd");
        finding.relations.fault = "behind the API server".to_owned();
        Some(
            finding
                .symptom_of(&[
                    Root::Family(CauseFamily::Etcd),
                    Root::Link(Link::EtcdPeer),
                    Root::Link(Link::EtcdClient),
                ])
                .advise("here", "Run joinctl why on a control plane node."),
        )
    });
    local_member(context, links).into_iter().chain(other_member(context)).chain(behind_the_api).collect()
}

fn local_member(context: &HostContext, links: &Links) -> Option<Finding> {
    let host = etcd_members::etcd_host(context)
        .filter(|host| host.has_section(Section::Etcd) && host.has_section(Section::Listeners))?;
    if host.etcd().is_running() {
        return crash_looping(context, links, host);
    }
    let name = &context.name;
    let exit_message = host.etcd().exit_message();
    // A join writes the manifest some seconds before etcd starts.
    if exit_message.is_none() && (context.is_adding() || host.kubeadm().running_join().is_some()) {
        return None;
    }
    let unit = host.systemd().service("etcd").filter(|_| host.presence(MANIFEST).is_absent());
    let is_stopped = unit.is_some_and(|unit| !unit.is_crashing() && !unit.is_starting() && !unit.is_running());
    let (why, confidence, roots): (_, _, &[Root]) = match unit {
        _ if is_stopped => ("the service is stopped", Confidence::Confirmed, &[]),
        _ if exit_message.is_some() => {
            ("it exits at startup", Confidence::Confirmed, &[Root::Cause(&causes::host::disk_full::CAUSE)])
        }
        // systemd ends a member that does not find a quorum in time.
        Some(_) => (
            "the service does not stay up",
            Confidence::Likely,
            &[Root::Link(Link::EtcdPeer), Root::Cause(&causes::host::disk_full::CAUSE)],
        ),
        None => ("the kubelet has not started its pod", Confidence::Likely, STATIC_POD_ROOTS),
    };
    let port = host.etcd().client_port();
    let finding = Finding::new(&CAUSE, confidence, format!("etcd is not running on {name}: {why}"))
        .with_evidence(
            name,
            format!(
                "nothing listens on {port}, so localhost:{port} refuses connections; security groups do not \
                apply to loopback traffic"
            ),
        )
        .with_optional_evidence(name, unit.map(|unit| unit.describe()))
        .with_optional_evidence(name, exit_message.filter(|_| !is_stopped).map(|line| format!("etcd logged: {line}")))
        .with_optional_evidence(
            name,
            context.log_line("kubelet", &["\\\"etcd\\\"", "etcd.yaml"]).filter(|_| unit.is_none()),
        )
        .symptom_of(roots);
    Some(match unit {
        _ if is_stopped => {
            finding.fix_with_command(name, Grade::Consent, "Start etcd", "systemctl start --no-block etcd")
        }
        Some(_) => finding.suggest(name, "Fix the error in etcd's log, then start etcd.", "journalctl -u etcd -n 50"),
        None => finding.suggest(
            name,
            "Fix the error in etcd's log. The kubelet then restarts etcd.",
            "tail /var/log/pods/kube-system_etcd-*/etcd/*.log",
        ),
    })
}

/// A crash-looping etcd holds its port for a moment each time.
fn crash_looping(context: &HostContext, links: &Links, host: &Host) -> Option<Finding> {
    let is_refused = |broken: &BrokenLink| broken.link == Link::Api && matches!(broken.kind, LinkFault::Refused);
    let is_unresponsive = host.etcd().has_leader().is_none() && links.broken.iter().any(is_refused);
    let output = host.etcd().exit_message().filter(|_| is_unresponsive && !context.is_adding())?;
    let finding =
        Finding::new(&CAUSE, Confidence::Likely, format!("etcd is not running on {}: it keeps exiting", context.name));
    Some(
        finding
            .with_evidence(&context.name, format!("etcd logged: {output}"))
            .symptom_of(&[Root::Cause(&causes::host::disk_full::CAUSE)]),
    )
}

/// kubeadm adds no member to an etcd that has one down.
fn other_member(context: &HostContext) -> Option<Finding> {
    if !etcd_members::is_near_etcd(context) {
        return None;
    }
    let (_, members) = etcd_members::list(context)?;
    let down = control_plane::peers(context).into_iter().find(|peer| {
        members.iter().any(|member| peer.is(member))
            && peer.host.is_some_and(|host| {
                host.has_section(Section::Etcd) && host.has_section(Section::Listeners) && !host.etcd().is_running()
            })
    })?;
    let mut finding = Finding::new(&CAUSE, Confidence::Confirmed, format!("etcd is not running on {}", down.name))
        .with_evidence(&down.name, "this host is an etcd member, but nothing listens on etcd's port")
        .blocks_if(control_plane::is_joining(context))
        .suggest("here", "Diagnose that member.", format!("joinctl why {}", shell::quote(&down.name)));
    finding.relations.fault = down.name;
    Some(finding)
}
