//! The report as one page, which loads nothing and runs no script.

mod finding;
pub mod fleet;
mod writer;

use crate::report::{HostReport, Report, Status, StepReport, StepState};
use writer::Writer;

const HEAD: &str = concat!(
    "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n",
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n",
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n",
    "<style>\n",
    include_str!("style.css"),
    "</style>\n",
);

/// The order of the page: what needs attention comes first.
const STATUSES: [Status; 4] = [Status::Broken, Status::Unknown, Status::Joinable, Status::Ready];

pub fn page(report: &Report) -> String {
    let mut hosts: Vec<_> = report.hosts.iter().collect();
    hosts.sort_by_key(|host| (STATUSES.iter().position(|status| *status == host.status), host.findings.is_empty()));
    let tally = tally(&hosts);

    let mut out = Writer::default();
    out.markup(HEAD).between("<title>joinctl: ", &tally, "</title>\n</head>\n<body>\n<main>\n");
    out.between("<header><p class=\"quiet\">joinctl report</p><h1>", &tally, "</h1></header>\n");
    if let Some(summary) = &report.summary {
        out.between("<p>", summary, "</p>\n");
    }
    if hosts.len() > 1 {
        overview(&mut out, &hosts);
    }
    for (index, host) in hosts.iter().enumerate() {
        section(&mut out, index, host);
    }
    out.markup("</main>\n</body>\n</html>\n");
    out.finish()
}

fn tally(hosts: &[&HostReport]) -> String {
    let count = |status| {
        let count = hosts.iter().filter(|host| host.status == status).count();
        (count > 0).then(|| format!("{count} {}", word(status)))
    };
    match hosts {
        [] => "No hosts".to_owned(),
        [only] if only.status == Status::Unknown => format!("The state of {} is unknown", only.host),
        [only] => format!("{} is {}", only.host, word(only.status)),
        _ => {
            format!("{} hosts: {}", hosts.len(), STATUSES.into_iter().filter_map(count).collect::<Vec<_>>().join(", "))
        }
    }
}

fn word(status: Status) -> &'static str {
    match status {
        Status::Ready => "ready",
        Status::Joinable => "joinable",
        Status::Broken => "broken",
        Status::Unknown => "unknown",
    }
}

fn badge(out: &mut Writer, word: &'static str) {
    out.markup("<span class=\"badge ").markup(word).markup("\">").markup(word).markup("</span> ");
}

/// A row for each host that needs attention, and only a link for the others, of which there may be hundreds.
fn overview(out: &mut Writer, hosts: &[&HostReport]) {
    let link = |out: &mut Writer, index, host: &HostReport| {
        out.markup("<a href=\"#host-").number(index).between("\">", &host.host, "</a> ");
    };
    let is_healthy =
        |host: &HostReport| matches!(host.status, Status::Ready | Status::Joinable) && host.findings.is_empty();
    out.markup("<nav aria-label=\"Hosts\"><ul>\n");
    for status in STATUSES {
        let (well, unwell): (Vec<_>, Vec<_>) =
            hosts.iter().enumerate().filter(|(_, host)| host.status == status).partition(|(_, host)| is_healthy(host));
        for (index, host) in unwell {
            out.markup("<li>");
            badge(out, word(status));
            out.markup("<div>");
            link(out, index, host);
            if let Some(first) = host.blockers().next().or(host.findings.first()) {
                out.text(&first.summary).between(" <code class=\"quiet\">", &first.cause, "</code>");
            }
            if host.findings.len() > 1 {
                out.markup(" <span class=\"quiet\">and ").number(host.findings.len() - 1).markup(" more</span>");
            }
            out.markup("</div></li>\n");
        }
        if !well.is_empty() {
            out.markup("<li>");
            badge(out, word(status));
            out.markup("<div class=\"names\">");
            well.into_iter().for_each(|(index, host)| link(out, index, host));
            out.markup("</div></li>\n");
        }
    }
    out.markup("</ul></nav>\n");
}

fn section(out: &mut Writer, index: usize, host: &HostReport) {
    out.markup("<section id=\"host-").number(index).between("\">\n<h2>", &host.host, " ");
    badge(out, word(host.status));
    if let Some(node) = host.node.as_ref().filter(|node| **node != host.host) {
        out.between("<span class=\"quiet\">Node ", node, "</span>");
    }
    out.markup("</h2>\n");
    if host.findings.is_empty() && host.status == Status::Unknown {
        out.markup("<p>No cause was found, and nothing that was checked shows this host to be working.</p>\n");
    }
    host.findings.iter().for_each(|found| finding::write(out, found));
    list(out, "<h3>Steps</h3>", &host.steps, step);
    list(out, "<h3>Notes</h3>", &host.notes, |out, note| {
        out.between("<span class=\"lines\">", note, "</span>");
    });
    list(out, "<h3>Not checked</h3>", &host.unchecked, |out, unchecked| {
        out.text(&unchecked.what).between(": <span class=\"quiet\">", &unchecked.reason, "</span>");
    });
    out.markup("</section>\n");
}

fn step(out: &mut Writer, step: &StepReport) {
    let state = match step.state {
        StepState::Planned => "planned",
        StepState::Done => "done",
        StepState::Failed => "failed",
    };
    badge(out, state);
    out.text(&step.title).between(" <code class=\"quiet\">", step.kind.name(), "</code>");
    if let Some(script) = &step.script {
        out.markup(if step.state == StepState::Failed { "<details open>" } else { "<details>" });
        out.between("<summary>Commands</summary><pre><code>", script, "</code></pre></details>");
    }
}

/// Writes nothing, not even the heading, for no items.
fn list<T>(out: &mut Writer, heading: &'static str, items: &[T], write: impl Fn(&mut Writer, &T)) {
    if items.is_empty() {
        return;
    }
    out.markup(heading).markup("<ul>\n");
    for item in items {
        write(out.markup("<li>"), item);
        out.markup("</li>\n");
    }
    out.markup("</ul>\n");
}
