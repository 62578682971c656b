use joinctl_model::link::Link;
use joinctl_model::report::{Finding, Root};

use crate::causes::{Cause, Rule};
use crate::context::profile::Role;
use crate::context::{HostContext, kubelet_health};

pub static CAUSE: Cause = Cause {
    name: "agent.stopped",
    title: "The platform's agent is not running",
    explanation: "CycleCloud's jetpackd or Rancher's system agent is installed but is not running, so its server \
        receives no status from the machine.",
    check: "`systemctl status jetpackd rancher-system-agent`",
    advice: "Start the service, and read its journal if it exits again.",
    rule: Rule::Each(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Vec<Finding> {
    let Some(host) = context.read_host else { return Vec::new() };
    let agents = context.agents.iter().filter(|agent| matches!(agent.role, Role::Agent));
    let stopped = agents.filter_map(|agent| {
        let unit = host.systemd().service(agent.program).filter(|unit| !unit.is_running() && !unit.is_starting())?;
        let finding = match unit.is_crashing() {
            true => {
                context.likely(&CAUSE, format!("has a {} that keeps exiting", agent.program)).symptom_of(&[Root::Any])
            }
            false => context.likely(&CAUSE, format!("is not running {}: the service is stopped", agent.program)),
        };
        let exit_message = agent.last_log_line(&["fatal", "rror"]).filter(|_| unit.is_crashing());
        let finding = finding
            .on_link(Link::Agent)
            .with_evidence(&context.name, unit.describe())
            .with_optional_evidence(&context.name, exit_message);
        let finding = finding.blocks_if(!kubelet_health::works_as_a_node(context));
        Some(match unit.is_crashing() {
            true => finding.suggest(
                &context.name,
                "Fix the last error in the agent's log.",
                format!("journalctl -e -u {}", agent.program),
            ),
            false => {
                finding.suggest(&context.name, "Start the agent.", format!("systemctl enable --now {}", agent.program))
            }
        })
    });
    stopped.collect()
}
