//! One finding's card.

use std::cmp::Ordering;

use super::writer::Writer;
use super::{badge, list};
use crate::report::{Confidence, Finding, Path, Severity};

pub fn write(out: &mut Writer, finding: &Finding) {
    let severity = match finding.severity {
        Severity::Blocker => "blocker",
        Severity::Warning => "warning",
    };
    let confidence = match finding.confidence {
        Confidence::Confirmed => "confirmed",
        Confidence::Likely => "likely",
        Confidence::Possible => "possible",
    };
    out.markup("<article class=\"").markup(severity).between("\">\n<h3>", &finding.summary, "</h3>\n<p>");
    badge(out, severity);
    out.between("<code>", &finding.cause, "</code> · ").markup(confidence);
    if let Ok(serde_json::Value::String(link)) = serde_json::to_value(finding.link) {
        out.between(" · ", &link, " link");
    }
    out.markup("</p>\n");
    if let Some(path) = &finding.path {
        draw(out, path);
    }
    if !finding.evidence.is_empty() {
        out.markup("<h4>Evidence</h4><dl>\n");
        for evidence in &finding.evidence {
            out.between("<dt>", &evidence.from, "</dt>").between("<dd>", &evidence.text, "</dd>\n");
        }
        out.markup("</dl>\n");
    }
    list(out, "<h4>This also explains</h4>", &finding.explains, |out, symptom| {
        out.text(symptom);
    });
    if let Some(check) = &finding.check {
        out.between("<h4>To be sure</h4><p class=\"lines\">", check, "</p>\n");
    }
    for fix in &finding.fix {
        out.markup("<h4>Fix");
        if !fix.on.is_empty() {
            out.between(", on <span>", &fix.on, "</span>");
        }
        out.between("</h4><p class=\"lines\">", &fix.text, "</p>\n");
        if let Some(command) = &fix.command {
            out.between("<pre class=\"command\"><code>", command, "</code></pre>\n");
        }
    }
    out.markup("</article>\n");
}

/// Each place comes with the link that leads to it.
fn draw(out: &mut Writer, path: &Path) {
    out.markup("<ol class=\"path\" aria-label=\"Path\">\n");
    for (index, place) in path.places.iter().enumerate() {
        let (item, link) = match index.cmp(&path.broken_before) {
            Ordering::Less => {
                ("<li class=\"reached\">", "<span class=\"link\" role=\"img\" aria-label=\"works\">✓</span>")
            }
            Ordering::Equal => {
                ("<li class=\"cut\">", "<span class=\"link\" role=\"img\" aria-label=\"broken\">✗</span>")
            }
            Ordering::Greater => ("<li>", "<span class=\"link\" role=\"img\" aria-label=\"not reached\">?</span>"),
        };
        out.markup(item);
        if index > 0 || path.broken_before == 0 {
            out.markup(link);
        }
        out.between("<span class=\"place\">", place, "</span></li>\n");
    }
    out.markup("</ol>\n");
}
