//! The fleet page of `watch`.

use super::{HEAD, Writer, badge, word};
use crate::pool::{Phase, PoolSummary};
use crate::report::Status;

const MAX_MACHINES_SHOWN: usize = 20;

#[derive(Default)]
pub struct Row {
    pub name: String,
    pub status: Status,
    pub cause: Option<String>,
    pub cores: u32,
    pub memory_bytes: u64,
    /// What its pods use, in millicores and bytes, where its kubelet reported them.
    pub usage: Option<(u64, u64)>,
    /// `None` where the Node does not say.
    pub memory_pressure: Option<bool>,
    pub disk_pressure: Option<bool>,
}

/// `rows` are those of the page `number`, counted from 1.
pub fn page(tally: &str, pools: &[PoolSummary], rows: &[Row], number: usize, has_more: bool) -> String {
    let mut out = Writer::default();
    out.markup(HEAD).markup("<meta http-equiv=\"refresh\" content=\"15\">\n");
    out.between("<title>joinctl: ", tally, "</title>\n</head>\n<body>\n<main>\n");
    out.between("<header><p class=\"quiet\">joinctl watch</p><h1>", tally, "</h1></header>\n");
    pool_table(&mut out, pools);
    out.markup("<div class=\"scroll\"><table>\n<thead><tr><th>Node</th><th>Status</th><th>Cause</th><th>CPU of pods</th><th>Memory of pods</th>");
    out.markup("<th>Memory pressure</th><th>Disk pressure</th></tr></thead>\n<tbody>\n");
    for row in rows {
        let link: String = url::form_urlencoded::byte_serialize(row.name.as_bytes()).collect();
        out.between("<tr><th><a href=\"report?node=", &link, "\">").text(&row.name).markup("</a></th><td>");
        badge(&mut out, word(row.status));
        out.between("</td><td><code>", row.cause.as_deref().unwrap_or_default(), "</code></td>");
        let share = |used: Option<f64>, whole: f64, unit: &str| match used {
            _ if whole == 0.0 => String::new(),
            Some(used) => format!("{used:.2} of {whole:.0} {unit}"),
            None => format!("? of {whole:.0} {unit}"),
        };
        let gibibytes = |bytes: u64| bytes as f64 / f64::from(1 << 30);
        out.between("<td>", &share(row.usage.map(|(cpu, _)| cpu as f64 / 1000.0), row.cores.into(), "cores"), "</td>");
        out.between(
            "<td>",
            &share(row.usage.map(|(_, memory)| gibibytes(memory)), gibibytes(row.memory_bytes), "GiB"),
            "</td>",
        );
        for pressure in [row.memory_pressure, row.disk_pressure] {
            out.markup(match pressure {
                Some(true) => "<td><span class=\"badge broken\">yes</span></td>",
                Some(false) => "<td>no</td>",
                None => "<td class=\"quiet\">unknown</td>",
            });
        }
        out.markup("</tr>\n");
    }
    out.markup("</tbody>\n</table></div>\n<p>");
    if number > 1 {
        out.markup("<a href=\"?page=").number(number - 1).markup("\">Previous</a> ");
    }
    if has_more {
        out.markup("<a href=\"?page=").number(number.saturating_add(1)).markup("\">Next</a>");
    }
    out.markup("</p>\n</main>\n</body>\n</html>\n");
    out.finish()
}

/// Each pool, and under it the machines that are not simply Ready.
fn pool_table(out: &mut Writer, pools: &[PoolSummary]) {
    if pools.is_empty() {
        return;
    }
    out.markup("<div class=\"scroll\"><table>\n<thead><tr><th>Pool</th><th>State</th><th>Ready</th><th>Cause</th>");
    out.markup("<th>Details</th></tr></thead>\n<tbody>\n");
    let finish_row = |out: &mut Writer, cause: &Option<String>, message: &Option<String>| {
        out.between("<td><code>", cause.as_deref().unwrap_or_default(), "</code></td>");
        out.between("<td>", message.as_deref().unwrap_or_default(), "</td></tr>\n");
    };
    for pool in pools {
        out.between("<tr><th>", &pool.name, "</th>").between("<td>", &pool.state.to_string(), "</td>");
        out.between("<td>", &format!("{} of {}", pool.ready, pool.wanted), "</td>");
        finish_row(out, &pool.cause, &pool.message);
        let notable = pool.machines.iter().filter(|machine| machine.phase != Phase::Ready || machine.cause.is_some());
        for machine in notable.take(MAX_MACHINES_SHOWN) {
            out.between("<tr><td class=\"quiet\">", &machine.name, "</td>");
            out.between("<td>", &machine.phase.to_string(), "</td><td></td>");
            finish_row(out, &machine.cause, &machine.message);
        }
    }
    out.markup("</tbody>\n</table></div>\n");
}
