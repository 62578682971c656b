use joinctl_model::report::{Finding, Severity};

use crate::causes::{Cause, Rule};
use crate::context::HostContext;
use crate::leads::prerequisites;

pub static CAUSE: Cause = Cause {
    name: "host.path-unusable",
    title: "A folder or program that the node needs cannot be used",
    explanation: "A folder is read-only, immutable, a file or a link to nothing. Or a program is empty, is not \
        executable, is for another architecture or lacks a library. On a host that has not joined, this is a warning \
        about the folders that an installation writes to.",
    check: "`namei -l PATH`, `findmnt -T PATH` and `lsattr -d PATH`. For a program, also `file PATH` and `ldd PATH`.",
    advice: "Restore the path as a working node has it.",
    rule: Rule::One(before_join),
    ..Cause::BLANK
};

fn before_join(context: &HostContext) -> Option<Finding> {
    let lead = prerequisites::of_installation(context).into_iter().next()?;
    let finding = context.likely(&CAUSE, format!("may fail to install packages: {}", lead.summary));
    Some(lead.support(&context.name, Finding { severity: Severity::Warning, ..finding }))
}
