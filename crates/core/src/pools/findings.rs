//! The findings that only pools have.

use joinctl_model::facts::cloud::Cloud;
use joinctl_model::pool::{PoolMachine, PoolStatus, Quota};
use joinctl_model::report::Confidence::{Confirmed, Likely, Possible};
use joinctl_model::report::Finding;
use joinctl_model::shell::quote;

use crate::causes::{cloud, host, identity, join, machine};
use crate::context::liveness::OUT_OF_SERVICE;
use crate::diagnose::finish;

/// How a cloud turned a call down.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal<'a> {
    Login,
    Quota,
    Silence,
    /// The path of a field of the Pool.
    Field(&'a str),
    Other,
}

pub(super) fn finished(mut finding: Finding) -> Finding {
    finish(&mut finding);
    finding
}

/// `subject` is such as `the pool workers cannot make a machine`.
pub fn of_cloud(subject: &str, cloud: Cloud, refusal: Refusal, message: &str) -> Finding {
    let name = cloud.name();
    let (cause, why) = match refusal {
        Refusal::Login => (&cloud::permission_denied::CAUSE, format!("there is no login that {name} allows to do it")),
        Refusal::Quota => (&cloud::quota_exceeded::CAUSE, format!("a quota in {name} has no room")),
        Refusal::Silence => (&cloud::unreachable::CAUSE, format!("{name} does not answer")),
        Refusal::Field(path) => (&cloud::template_invalid::CAUSE, format!("{path} cannot be used")),
        Refusal::Other => (&machine::not_provisioned::CAUSE, format!("{name} refused the request")),
    };
    let finding = Finding::new(cause, Confirmed, format!("{subject}: {why}")).with_evidence(name, message);
    finished(match refusal {
        Refusal::Login => {
            finding.advise("here", format!("Log in to {name}, or grant the login the right that it lacks."))
        }
        Refusal::Other => finding.advise("here", "Fix the error that the cloud reports, and apply the Pool again."),
        _ => finding,
    })
}

pub fn cannot_grow(pool: &str) -> String {
    format!("the pool {pool} cannot make a machine")
}

/// `fault` starts with the path of the field.
pub fn invalid_template(pool: &str, fault: &str) -> Finding {
    let summary = format!("{}: its spec has a fault", cannot_grow(pool));
    finished(Finding::new(&cloud::template_invalid::CAUSE, Confirmed, summary).with_evidence("the Pool", fault))
}

pub fn quota_reached(pool: &str, quota: &Quota, wanted: u32) -> Finding {
    let Quota { resource, limit, used, per_machine, raise } = quota;
    let machines = if wanted == 1 { "a machine".to_owned() } else { format!("{wanted} machines") };
    let summary =
        format!("the pool {pool} cannot make {machines}: the quota of {resource} has room for {}", quota.room());
    let finding = Finding::new(&cloud::quota_exceeded::CAUSE, Confirmed, summary)
        .with_evidence("the cloud", format!("{used} of {limit} are in use, and each machine takes {per_machine}"));
    let needed = used.saturating_add(per_machine.saturating_mul(wanted.into()));
    let advice = "Ask for fewer or smaller machines, or have an administrator raise the quota.";
    finished(match raise {
        Some(command) => finding.suggest("here", advice, format!("{command} {needed}")),
        None => finding.advise("here", advice),
    })
}

pub fn no_idle_host(pool: &str, hosts: usize) -> Finding {
    let summary = format!("the pool {pool} cannot add a host: none is idle");
    let seen = format!("each of the {hosts} in its list is in use, or has failed since the pool was last applied");
    finished(Finding::new(&machine::none_idle::CAUSE, Confirmed, summary).with_evidence("the Pool", seen))
}

/// A pool resets the hosts that it gives back, so it takes none that it did not join itself.
pub fn host_in_use(host: &str, node: &str) -> Finding {
    let summary = format!("{host} is not idle: it is a node of this cluster already");
    let finding = Finding::new(&identity::duplicate_machine::CAUSE, Confirmed, summary)
        .with_evidence("cluster", format!("its Node is {node}"));
    let advice = "Take it out of the pool's list. Or remove it from the cluster, and apply the Pool again.";
    finished(finding.suggest("here", advice, format!("joinctl remove {}", quote(node))))
}

/// For one machine under two names in the list, or for two with one host name.
pub fn name_claimed(host: &str, node: &str, other: &str) -> Finding {
    let summary = format!("{host} cannot join: a pool is already joining another host as the Node {node}");
    let finding = Finding::new(&identity::duplicate_name::CAUSE, Confirmed, summary)
        .with_evidence("cluster", format!("the record of {other} names that Node"));
    finished(finding.advise("here", "List each machine only once, and give each a host name of its own."))
}

pub fn gone(machine: &PoolMachine) -> Finding {
    let finding =
        Finding::new(&host::down::CAUSE, Confirmed, format!("{} is gone: its VM has been deleted", machine.title()));
    let seen = format!("there is no server {}", machine.status.provider_id.as_deref().unwrap_or_default());
    finished(
        finding
            .with_evidence("the cloud", seen)
            .advise("the cloud", "Find out from the cloud's activity log what deleted it."),
    )
}

/// From a Pool's status, which another process has written.
pub fn of_status(pool: &str, status: &PoolStatus) -> Finding {
    let message = status.message.clone().unwrap_or_default();
    match status.cause.as_deref().and_then(crate::causes::find) {
        Some(cause) => finished(
            Finding::new(cause, Confirmed, message)
                .with_evidence("cluster", format!("the Pool {pool} is {}", status.state)),
        ),
        None => unfinished(&format!("the pool {pool}"), &message),
    }
}

/// For a machine that does not work, when no diagnosis says why.
pub fn unexplained(machine: &PoolMachine, seen: impl IntoIterator<Item = (String, String)>) -> Finding {
    let summary = format!("{} has no working Node: joinctl could not find the cause", machine.title());
    let finding = Finding::new(&machine::no_node::CAUSE, Possible, summary);
    let finding = seen.into_iter().fold(finding, |finding, (from, text)| finding.with_evidence(&from, text));
    finished(
        finding.advise("here", "Give joinctl SSH access to the pool's machines, so that it can look at the next one."),
    )
}

pub fn left_cordoned(machine: &PoolMachine, node: &str) -> Finding {
    let summary =
        format!("{} is left cordoned: it does not answer, and its pods may still be running", machine.title());
    let finding = Finding::new(&host::down::CAUSE, Likely, summary)
        .with_evidence("cluster", "its kubelet has stopped reporting, and nothing shows that the machine is off");
    let advice = "It is removed when it answers again. If you know that it is off, say so with this taint.";
    finished(finding.suggest(
        "here",
        advice,
        format!("kubectl taint node {} {OUT_OF_SERVICE}=nodeshutdown:NoExecute", quote(node)),
    ))
}

/// For work that has stopped with no cause to name.
pub fn unfinished(subject: &str, seen: &str) -> Finding {
    let finding = Finding::new(&join::unfinished::CAUSE, Confirmed, format!("joinctl did not finish with {subject}"));
    finished(
        finding
            .with_evidence("joinctl", seen)
            .advise("here", "Run the same command again. It goes on where it stopped."),
    )
}
