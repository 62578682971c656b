//! Reads what `ip -j` prints, with the ways in which its releases spoil their JSON.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

/// The addresses, the IPv4 routes and the IPv6 routes.
const LISTINGS: usize = 3;
const VXLAN_PORTS: [u64; 2] = [4789, 8472];

/// The rows of every listing, or `None` if one of them cannot be read.
pub(super) fn rows(output: &str) -> Option<Vec<Value>> {
    let output = without_fan_patch(output);
    let mut listings: Vec<Vec<Value>> = Vec::new();
    let mut has_other_text = false;
    for line in output.lines().filter(|line| !line.trim().is_empty()) {
        if line.starts_with('[') {
            listings.push(serde_json::from_str(line).ok().or_else(|| salvage_links(line))?);
        } else {
            has_other_text = true;
        }
    }
    if has_other_text && listings.len() < LISTINGS {
        return None;
    }
    let mut rows = listings.concat();
    restore_kinds(&mut rows, &output)?;
    Some(rows)
}

/// For a VXLAN device, Ubuntu's `ip` writes a bare word into the JSON, and a notice that saved facts may hold mid-line.
fn without_fan_patch(output: &str) -> String {
    static NOISE: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"info: Using default fan map value \(\d+\)\n|fan-map ").ok());
    NOISE.as_ref().map_or_else(|| output.to_owned(), |noise| noise.replace_all(output, "").into_owned())
}

/// Each kind of device prints its own details, and that is where the JSON goes wrong. The rest of such a link is kept.
fn salvage_links(line: &str) -> Option<Vec<Value>> {
    const START: &str = "{\"ifindex\":";
    let links = line.strip_prefix('[')?.trim_end().strip_suffix(']')?.strip_prefix(START)?.split(START);
    let salvage = |link: &str| {
        let link = format!("{START}{}", link.trim_end_matches(','));
        serde_json::from_str(&link).ok().or_else(|| {
            let (head, details) = link.split_once(",\"linkinfo\":")?;
            let kind = details.split_once("\"info_kind\":\"")?.1.split('"').next()?;
            let (_, addresses) = details.rsplit_once(",\"addr_info\":")?;
            let details = json!({"info_kind": kind});
            serde_json::from_str(&format!("{head},\"linkinfo\":{details},\"addr_info\":{addresses}")).ok()
        })
    };
    links.map(salvage).collect()
}

/// Where `ip -d` crashed, the script lists the devices of each kind, and the kernel's own UDP ports.
fn restore_kinds(rows: &mut [Value], output: &str) -> Option<()> {
    let is_open = |port: &u64| output.lines().any(|line| line.strip_prefix("udp ") == Some(&port.to_string()));
    let open: Vec<u64> = VXLAN_PORTS.into_iter().filter(is_open).collect();
    for (kind, listing) in output.lines().filter_map(|line| line.strip_prefix("kind ")?.split_once(' ')) {
        let port = open.first().filter(|_| kind == "vxlan" && open.len() == 1);
        let devices: Vec<Value> = serde_json::from_str(listing).ok()?;
        let is_listed = |row: &&mut Value| {
            row["ifname"].is_string() && devices.iter().any(|device| device["ifname"] == row["ifname"])
        };
        for row in rows.iter_mut().filter(is_listed).filter_map(Value::as_object_mut) {
            row.insert("linkinfo".to_owned(), json!({"info_kind": kind, "info_data": {"port": port}}));
        }
    }
    Some(())
}
