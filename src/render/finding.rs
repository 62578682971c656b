//! One finding as text: the headline, the evidence and the fix.

use std::cmp::Ordering;

use joinctl_model::report::{Confidence, Finding, Fix, Grade, Path, Severity};

use super::style::{Mark, Style, one_line};

const CAUSE_COLUMN: usize = 72;
/// Only such a word gets a capital at the start of a sentence: a name such as kubeadm or containerd keeps its spelling.
const PLAIN_WORDS: [&str; 20] = [
    "a",
    "all",
    "an",
    "another",
    "each",
    "every",
    "it",
    "its",
    "logs",
    "no",
    "nothing",
    "one",
    "pods",
    "small",
    "something",
    "that",
    "the",
    "there",
    "they",
    "this",
];

/// Without colour, for standard error.
pub fn finding_lines(finding: &Finding) -> String {
    block(finding, Style::Plain, None)
}

/// `fixable` is the host to name in the hint about `--fix`.
pub fn block(finding: &Finding, style: Style, fixable: Option<&str>) -> String {
    let mut lines = vec![headline(finding, style)];
    if let Some(path) = &finding.path {
        lines.push(format!("  {}\n", draw_path(path, style)));
    }
    if let Some((_, why)) = finding.summary.split_once(": ") {
        lines.push(format!("  {}", sentence(&one_line(why))));
    }
    let sources: Vec<String> = finding.evidence.iter().map(|evidence| one_line(&evidence.from)).collect();
    let width = sources.iter().map(|source| source.chars().count()).max().unwrap_or_default();
    for (source, evidence) in sources.iter().zip(&finding.evidence) {
        lines.push(format!("    {source:width$}   {}", one_line(&evidence.text)));
    }
    if !finding.explains.is_empty() {
        lines.push(format!("  This also explains: {}.", one_line(finding.explains.join("; ").trim_end_matches('.'))));
    }
    lines.push(String::new());
    if let Some(check) = &finding.check {
        lines.push(format!("  To be sure: {}", one_line(check)));
    }
    for fix in &finding.fix {
        lines.push(format!("  Fix, {}: {}", place(fix), one_line(&fix.text)));
        lines.extend(fix.command.iter().map(|command| format!("      {}", style.command(&one_line(command)))));
    }
    let can_fix = finding.severity == Severity::Blocker && finding.fix.iter().any(|fix| fix.grade != Grade::Advice);
    if let Some(host) = fixable.filter(|_| can_fix) {
        lines.push(format!("  or run: {}", style.command(&format!("joinctl why {} --fix", one_line(host)))));
    }
    lines.join("\n").trim_end().to_owned() + "\n"
}

fn headline(finding: &Finding, style: Style) -> String {
    let text = one_line(finding.headline());
    let confidence = match finding.confidence {
        Confidence::Confirmed => "confirmed",
        Confidence::Likely => "likely",
        Confidence::Possible => "possible",
    };
    let (mark, severity) = match finding.severity {
        Severity::Blocker => (Mark::Bad, ""),
        Severity::Warning => (Mark::Warning, ", warning"),
    };
    let gap = " ".repeat(CAUSE_COLUMN.saturating_sub(text.chars().count()).max(3));
    format!("{} {}{gap}{}, {confidence}{severity}", style.mark(mark), style.bold(&text), one_line(&finding.cause))
}

fn place(fix: &Fix) -> String {
    match fix.on.as_str() {
        "here" => "here".to_owned(),
        "cluster" => "in the cluster".to_owned(),
        "the cluster" | "the management cluster" | "the network" => format!("in {}", fix.on),
        other => format!("on {}", one_line(other)),
    }
}

fn draw_path(path: &Path, style: Style) -> String {
    let link = |index: usize| match index.cmp(&path.broken_before) {
        _ if index == 0 => String::new(),
        Ordering::Less => format!(" ─{}─ ", style.mark(Mark::Good)),
        Ordering::Equal => format!(" ─{}─ ", style.mark(Mark::Bad)),
        Ordering::Greater => " ─?─ ".to_owned(),
    };
    path.places.iter().enumerate().map(|(index, place)| link(index) + &one_line(place)).collect()
}

fn sentence(text: &str) -> String {
    let mut sentence = format!("{}.", text.trim_end_matches('.'));
    let is_plain = PLAIN_WORDS.contains(&text.split(' ').next().unwrap_or_default());
    if let Some(first) = sentence.get_mut(..1).filter(|_| is_plain) {
        first.make_ascii_uppercase();
    }
    sentence
}
