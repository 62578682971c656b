//! Whether a machine that has not joined yet is going to, and if not, why.

use joinctl_model::facts::cluster::Node;
use joinctl_model::link::Link;
use joinctl_model::pool::{Period, PoolMachine, ServerState, Time};
use joinctl_model::report::{CauseFamily, Confidence, Finding, HostReport};

use super::findings::{self, finished};
use crate::causes::{self, boot};
use crate::logs;

/// A machine that has shown no sign of failure is diagnosed from this age on, and again this often.
const DIAGNOSIS_SECONDS: i64 = 30;
/// A new Node needs its pod network's images, which may take this long to come.
const NOT_READY_SECONDS: i64 = 180;
const JOINED: &str = "joinctl: this machine has joined the cluster";
const FAILED: [&str; 2] = ["joinctl: this step failed", "joinctl: cannot join"];
const CRASHED: [&str; 2] = ["Kernel panic - not syncing", "You are in emergency mode"];
const MAX_KEYS: usize = 4;
const MAX_QUOTED_LINES: usize = 6;

/// What one look at a machine shows.
pub struct Sighting<'a> {
    /// `None` if the cloud did not say.
    pub server: Option<ServerState>,
    pub console: &'a str,
    pub node: Option<&'a Node>,
    pub now: Time,
    pub join_timeout: Period,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    Wait,
    /// It is slow, and a diagnosis may show that it cannot succeed.
    Diagnose,
    /// It will not join, and a diagnosis is to say why.
    Lost,
}

pub fn outlook(machine: &PoolMachine, seen: &Sighting) -> Outlook {
    let status = &machine.status;
    let age = seen.now.seconds_since(status.since);
    let is_lost = match seen.server {
        _ if seen.node.is_some_and(Node::is_ready) => return Outlook::Wait,
        // A new server may be missing from the cloud's answers for a while.
        Some(ServerState::Gone) => status.is_request_settled || age >= super::retirement::SETTLE_SECONDS,
        Some(ServerState::Failed | ServerState::Off) => true,
        _ => seen.node.is_none() && has_given_up(seen.console),
    };
    match seen.now.seconds_since(status.examined.unwrap_or(status.since)) {
        _ if is_lost || age >= seen.join_timeout.seconds() => Outlook::Lost,
        DIAGNOSIS_SECONDS.. => Outlook::Diagnose,
        _ => Outlook::Wait,
    }
}

fn has_given_up(console: &str) -> bool {
    let has_finished = console.lines().any(|line| line.contains("Cloud-init v. ") && line.contains(" finished at "));
    FAILED.iter().chain(&CRASHED).any(|sign| console.contains(sign)) || (has_finished && !console.contains(JOINED))
}

/// The step that the console last announced.
pub fn last_step(console: &str) -> Option<&str> {
    Some(console.lines().rev().find_map(|line| line.split_once("joinctl: "))?.1.trim())
        .filter(|step| !step.starts_with("host key"))
}

/// As cloud-init prints them at the end of the first boot.
pub fn host_keys(console: &str) -> Vec<String> {
    let block = console.split_once("-----BEGIN SSH HOST KEY KEYS-----").map_or("", |(_, rest)| rest);
    let block = block.split_once("-----END SSH HOST KEY KEYS-----").map_or("", |(block, _)| block);
    let early = console.lines().filter_map(|line| Some(line.split_once("joinctl: host key ")?.1));
    let key = |line: &str| {
        let mut words =
            line.split_whitespace().skip_while(|word| !word.starts_with("ssh-") && !word.starts_with("ecdsa-"));
        let key = format!("{} {}", words.next()?, words.next()?);
        joinctl_model::facts::cloud::fingerprint(&key).map(|_| key)
    };
    let mut keys: Vec<String> = Vec::new();
    for key in early.chain(block.lines()).filter_map(key) {
        if !keys.contains(&key) && keys.len() < MAX_KEYS {
            keys.push(key);
        }
    }
    keys
}

/// A machine joins without SSH, so a fault of that link is never why it did not.
fn own_blockers(report: &HostReport) -> impl Iterator<Item = &Finding> {
    report.blockers().filter(|finding| finding.link != Some(Link::Ssh))
}

/// A fault that waiting will not cure. One that two diagnoses in a row show ends the wait.
pub fn lasting_fault<'a>(machine: &PoolMachine, seen: &Sighting, report: &'a HostReport) -> Option<&'a Finding> {
    let has_waited = seen.node.is_some() && seen.now.seconds_since(machine.status.since) >= NOT_READY_SECONDS;
    own_blockers(report).find(|finding| {
        let is_network = matches!(finding.family(), Some(CauseFamily::Net | CauseFamily::Dns | CauseFamily::Tls));
        let is_cut_off = is_network && matches!(finding.link, Some(Link::Api | Link::Packages | Link::Registry));
        let is_rejected =
            finding.family() == Some(CauseFamily::Identity) && finding.confidence == Confidence::Confirmed;
        let is_sure = finding.confidence != Confidence::Possible && !finding.relations.is_from_log;
        (is_sure && is_cut_off)
            || (!finding.relations.fixed_by_add && is_rejected)
            || (has_waited && finding.confidence == Confidence::Confirmed)
    })
}

/// Why a machine that is lost did not join.
pub fn cause(machine: &PoolMachine, seen: &Sighting, report: &HostReport) -> Finding {
    // EC2 terminates an instance that it cannot start, and then the diagnosis has its reason.
    if seen.server == Some(ServerState::Gone)
        && !own_blockers(report).any(|finding| finding.is(&causes::machine::not_provisioned::CAUSE))
    {
        return findings::gone(machine);
    }
    // That the machine is half set up is what a failed first boot leaves, and not its cause.
    let of_state = own_blockers(report).find(|finding| {
        let is_vague = finding.is(&causes::join::unfinished::CAUSE) || finding.is(&boot::script_failed::CAUSE);
        !is_vague && (!finding.relations.fixed_by_add || seen.node.is_some())
    });
    let failure = FAILED.iter().find_map(|sign| seen.console.find(sign)).map(|at| &seen.console[at..]);
    let explained = logs::explain(machine.title(), failure.unwrap_or(seen.console));
    let of_console = explained.blockers().find(|finding| finding.confidence != Confidence::Possible);
    let of_console = of_console.filter(|_| has_given_up(seen.console)).map(|finding| Finding {
        summary: format!("{} did not join: {}", machine.title(), finding.summary),
        ..finding.clone()
    });
    if let Some(finding) = of_state.cloned().or(of_console) {
        return finding;
    }
    let quoted = |lines: Vec<&str>| {
        lines.into_iter().map(|line| ("its console".to_owned(), line.to_owned())).collect::<Vec<_>>()
    };
    let said = |text| str::lines(text).filter(|line| !line.trim().is_empty());
    if let Some(failure) = failure {
        let lines: Vec<&str> = said(failure)
            .take_while(|line| !line.contains("joinctl explain") && !line.contains("cloud-init["))
            .collect();
        let ends = lines.iter().take(1).chain(lines.iter().skip(lines.len().saturating_sub(MAX_QUOTED_LINES).max(1)));
        let summary = format!("{} did not join: its first boot stopped with an error", machine.title());
        let finding = Finding::new(&boot::script_failed::CAUSE, Confidence::Confirmed, summary);
        let finding = quoted(ends.copied().collect())
            .into_iter()
            .fold(finding, |finding, (from, text)| finding.with_evidence(&from, text));
        return finished(
            finding
                .advise("here", "Fix what the console shows, in the image or in the Pool, and apply the Pool again."),
        );
    }
    let mut tail: Vec<&str> = said(seen.console).rev().take(MAX_QUOTED_LINES).collect();
    tail.reverse();
    let gaps = report
        .unchecked
        .iter()
        .take(2)
        .map(|gap| ("joinctl".to_owned(), format!("{} was not checked: {}", gap.what, gap.reason)));
    let of_node =
        seen.node.and_then(|node| node.condition("Ready")).map(|ready| ("cluster".to_owned(), ready.message.clone()));
    findings::unexplained(machine, of_node.into_iter().chain(quoted(tail)).chain(gaps))
}

/// Why a machine that has been Ready is broken.
pub fn cause_of_breakage(machine: &PoolMachine, node: Option<&Node>, report: &HostReport) -> Finding {
    let state = match node {
        Some(node) => node.condition("Ready").map_or("its Node has no Ready condition", |ready| &ready.message),
        None => "its Node has been deleted",
    };
    let unexplained = || findings::unexplained(machine, [("cluster".to_owned(), state.to_owned())]);
    own_blockers(report).next().cloned().unwrap_or_else(unexplained)
}
