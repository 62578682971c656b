//! faults.txt: each fault's name, its snapshot, and the findings that it must give.

use joinctl_model::report::{Finding, HostReport, Severity};

const HEADER: &str = "\
# A fault, the snapshot that its patch applies to, and all of its findings in the order of the report.
# A finding is a cause, then its link if it has one. `!` marks a warning, and `-` stands for no findings.
";

pub struct Fault {
    pub name: String,
    pub snapshot: String,
    pub findings: String,
}

pub fn parse(text: &str) -> Vec<Fault> {
    let lines = text.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#'));
    lines.map(parse_line).collect()
}

fn parse_line(line: &str) -> Fault {
    let words: Vec<&str> = line.split_whitespace().collect();
    let [name, snapshot, findings @ ..] = words.as_slice() else { panic!("{line:?} names no snapshot") };
    Fault { name: (*name).to_owned(), snapshot: (*snapshot).to_owned(), findings: findings.join(" ") }
}

pub fn print(faults: &[Fault]) -> String {
    let lines = faults.iter().map(|fault| format!("{:<36} {:<26} {}\n", fault.name, fault.snapshot, fault.findings));
    HEADER.to_owned() + &lines.collect::<String>()
}

/// As the list writes them.
pub fn findings(report: &HostReport) -> String {
    if report.findings.is_empty() {
        return "-".to_owned();
    }
    report.findings.iter().map(finding).collect::<Vec<_>>().join(", ")
}

fn finding(finding: &Finding) -> String {
    let mark = if finding.severity == Severity::Warning { "!" } else { "" };
    match finding.link {
        Some(link) => format!("{mark}{} {}", finding.cause, link.name()),
        None => format!("{mark}{}", finding.cause),
    }
}
