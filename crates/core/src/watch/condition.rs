//! The condition and the Event that name a node's cause.

use joinctl_model::facts::cluster::Node;
use joinctl_model::report::Finding;

/// The type of the condition. It is `True` while the node has a blocker.
pub const TYPE: &str = "JoinctlProblem";
const MAX_MESSAGE_CHARS: usize = 1000;

/// The cause that a Node's condition names, which an earlier leader may have set.
pub fn published_cause(node: &Node) -> Option<&str> {
    let (cause, _) = node.true_condition(TYPE)?.message.split_once(": ")?;
    Some(cause)
}

/// `kubelet.stopped` as `KubeletStopped`.
pub fn reason(cause: &str) -> String {
    let mut reason = String::new();
    for word in cause.split(['.', '-']) {
        let mut letters = word.chars();
        reason.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        reason.extend(letters);
    }
    reason
}

pub fn message(finding: &Finding) -> String {
    let confidence = format!("{:?}", finding.confidence).to_lowercase();
    let mut text = format!("{}: {} ({confidence}).", finding.cause, finding.summary);
    if let Some(evidence) = finding.evidence.first() {
        text += &format!(" Seen from {}: {}.", evidence.from, evidence.text);
    }
    if let Some(fix) = finding.fix.first() {
        text += &format!(" Fix: {} {}", fix.text, fix.command.as_deref().unwrap_or_default());
    }
    // It is read in a terminal, through kubectl.
    text.trim().chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_MESSAGE_CHARS).collect()
}
