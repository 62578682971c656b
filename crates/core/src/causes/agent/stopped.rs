use crate::causes::{Cause, Rule};
use crate::diagnose::Case;
use crate::facts::host::AgentKind;
use crate::report::{Finding, Link};

pub static CAUSE: Cause = Cause {
    name: "agent.stopped",
    title: "The platform's agent is not running",
    explanation: "CycleCloud's jetpackd or Rancher's system agent is installed and does not run, so its server hears \
        nothing from the machine.",
    check: "`systemctl status jetpackd rancher-system-agent`",
    advice: "Start the service, and read its journal if it exits again.",
    rule: Rule::Each(rule),
    ..Cause::BLANK
};

fn rule(case: &Case) -> Vec<Finding> {
    let Some(host) = case.seen else { return Vec::new() };
    let agents = host.agents().iter().filter(|agent| matches!(agent.kind, AgentKind::Jetpack | AgentKind::Rancher));
    let stopped = agents.filter_map(|agent| {
        let unit = host.service(agent.program).filter(|unit| !unit.is_running() && !unit.is_starting())?;
        let finding = match unit.is_crashing() {
            true => case.likely(&CAUSE, format!("has a {} that keeps exiting", agent.program)).symptom_of(&["*"]),
            false => case.likely(&CAUSE, format!("does not run its {}: the service is stopped", agent.program)),
        };
        let last_words = agent.said(&["fatal", "rror"]).filter(|_| unit.is_crashing());
        let finding = finding.on_link(Link::Agent).saw(&case.name, unit.describe()).saw_if(&case.name, last_words);
        let finding = finding.blocks_if(!case.works_as_a_node());
        Some(match unit.is_crashing() {
            true => finding.suggest(
                &case.name,
                "Fix what its last error names.",
                format!("journalctl -e -u {}", agent.program),
            ),
            false => finding.suggest(&case.name, "Start it.", format!("systemctl enable --now {}", agent.program)),
        })
    });
    stopped.collect()
}
