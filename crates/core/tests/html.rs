#![allow(clippy::unwrap_used)]

use joinctl_model::html::page;
use joinctl_model::report::{HostReport, Report, Status};
use serde_json::Value;

fn sample() -> Value {
    serde_json::from_str(include_str!("data/report.json")).unwrap()
}

fn render(report: Value) -> String {
    page(&serde_json::from_value(report).unwrap())
}

/// Every string that is free text, rather than one of a fixed set of words.
fn texts(value: &mut Value) -> Vec<&mut String> {
    let is_fixed = |key: &str| matches!(key, "status" | "link" | "severity" | "confidence" | "state" | "name");
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter_mut().flat_map(texts).collect(),
        Value::Object(fields) => {
            fields.iter_mut().filter(|(key, _)| !is_fixed(key)).flat_map(|(_, v)| texts(v)).collect()
        }
        _ => Vec::new(),
    }
}

#[test]
fn every_text_is_shown_and_stays_text() {
    let tags = render(sample()).matches('<').count();
    let mut report = sample();
    let mut count = 0;
    for text in texts(&mut report) {
        *text = format!("[{count}]</pre><script>\"'&\u{1b}[31m\0\u{202e}\r");
        count += 1;
    }
    let html = render(report);
    for index in 0..count {
        let shown = format!(r"[{index}]&lt;/pre&gt;&lt;script&gt;&quot;&#39;&amp;\u{{1b}}[31m\u{{0}}\u{{202e}}\u{{d}}");
        assert!(html.contains(&shown), "text {index} is missing");
    }
    assert_eq!(html.matches('<').count(), tags);
}

#[test]
fn the_page_loads_nothing() {
    let html = render(sample());
    for loader in ["<script", "<link", "src=", "url(", "@import"] {
        assert!(!html.contains(loader), "{loader}");
    }
    assert_eq!(html.matches("href=").count(), html.matches("href=\"#host-").count());
}

#[test]
fn the_broken_link_is_the_one_before_the_first_place_not_reached() {
    let marks = |broken_before: usize| {
        let mut report = sample();
        report["hosts"][1]["findings"][0]["path"]["broken_before"] = broken_before.into();
        render(report).chars().filter(|mark| "✓✗?".contains(*mark)).collect::<String>()
    };
    assert_eq!([marks(0), marks(1), marks(3), marks(99)], ["✗????", "✗???", "✓✓✗?", "✓✓✓✓"]);
}

#[test]
fn broken_hosts_lead_a_long_report() {
    let host = |index| HostReport {
        host: format!("n{index}"),
        status: if index == 400 { Status::Broken } else { Status::Ready },
        ..HostReport::default()
    };
    let html = page(&Report::new((0..500).map(host).collect()));
    assert!(html.contains("<h1>500 hosts: 1 broken, 499 ready</h1>"));
    assert!(html.contains("<a href=\"#host-0\">n400</a>") && html.contains("id=\"host-0\">\n<h2>n400 "));
    assert!(page(&Report::new(Vec::new())).contains("<h1>No hosts</h1>"));
}
