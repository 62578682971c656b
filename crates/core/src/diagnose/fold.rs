//! Leaves root causes only: symptoms go under their root, and one fault on several links under the first.

use joinctl_model::link::Link;
use joinctl_model::report::{Finding, Fix, Root, Severity};

pub(super) fn under_roots(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_key(|finding| (finding.severity, finding.link));
    let mut kept: Vec<Finding> = Vec::new();
    for finding in findings {
        match kept.iter_mut().find(|first| is_same_fault(first, &finding)) {
            Some(first) => {
                // Each link may need its own port opened.
                let is_new = |fix: &&Fix| {
                    first.severity == finding.severity
                        && !first.fix.iter().any(|known| known.text == fix.text && known.command == fix.command)
                };
                let more: Vec<Fix> = finding.fix.iter().filter(is_new).cloned().collect();
                first.fix.extend(more);
                absorb(first, finding);
            }
            None => kept.push(finding),
        }
    }
    // One at a time, so that of two findings that each explain the other, one stays.
    while let Some((symptom, root)) = next_symptom(&kept) {
        let folded = kept.remove(symptom);
        if let Some(root) = kept.get_mut(if root > symptom { root - 1 } else { root }) {
            absorb(root, folded);
        }
    }
    kept.sort_by_key(|finding| (finding.severity, finding.confidence, finding.link.is_none(), finding.link));
    kept
}

/// SSH is the operator's link, not the node's, so it shares no fault with the node's links.
fn is_same_fault(first: &Finding, other: &Finding) -> bool {
    let is_ssh = |finding: &Finding| finding.link == Some(Link::Ssh);
    first.cause == other.cause && first.relations.fault == other.relations.fault && is_ssh(first) == is_ssh(other)
}

/// The findings with the lowest confidence are folded first.
fn next_symptom(findings: &[Finding]) -> Option<(usize, usize)> {
    let pairs = findings.iter().enumerate().filter_map(|(index, symptom)| {
        let roots = findings.iter().enumerate().filter(|(other, root)| *other != index && explains(root, symptom));
        roots.min_by_key(|(_, root)| root.confidence).map(|(root, _)| (symptom, (index, root)))
    });
    pairs.max_by_key(|(symptom, _)| symptom.confidence).map(|(_, pair)| pair)
}

fn explains(root: &Finding, symptom: &Finding) -> bool {
    let fits = |wanted: &Root| match *wanted {
        Root::Cause(cause) => root.cause == cause.name(),
        Root::Family(family) => root.family() == Some(family),
        Root::Link(link) => root.link.is_some_and(|own| own.name() == link.name()),
        Root::Any => root.link != Some(Link::Ssh),
        Root::AnyCause => {
            let is_sign = root.relations.symptom_of.iter().any(|of| matches!(of, Root::Any | Root::AnyCause));
            root.link != Some(Link::Ssh) && !is_sign
        }
    };
    root.severity == Severity::Blocker && symptom.relations.symptom_of.iter().any(fits)
}

fn absorb(root: &mut Finding, symptom: Finding) {
    let lines = [symptom.headline().to_owned()].into_iter().chain(symptom.explains);
    for line in lines {
        if line != root.headline() && !root.explains.contains(&line) {
            root.explains.push(line);
        }
    }
}
