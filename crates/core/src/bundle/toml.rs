//! containerd's config, its dump of it, and hosts.toml. Each setting stays on its line, which a finding may name.

use joinctl_model::redact::PLACEHOLDER;
use toml_edit::{DocumentMut, InlineTable, Key, Value};

use super::{Log, is_listed, logs, urls};

const SETTINGS: &str = "
    BinaryName SystemdCgroup address bin_dir bin_dirs ca capabilities conf_dir config_path default_runtime_name
    disable_apparmor disabled_plugins discard_unpacked_layers endpoint imports insecure_skip_verify max_conf_num
    override_path required_plugins root runtime_path runtime_type sandbox sandbox_image server skip_verify snapshotter state
    systemd_cgroup use_local_image_pull version";
/// Their keys are the user's to choose, and so may be those of the list.
const FREE_TABLES: &str = "auth auths env header headers";
const MAX_SETTING_LINES: usize = 500;

pub fn config(text: &str) -> String {
    let body = text.trim_start_matches('\u{feff}');
    let lines: Vec<&str> = body.split_inclusive('\n').collect();
    let mut kept: Vec<String> = Vec::new();
    let mut is_in_free_table = false;
    while let Some(rest @ [first, ..]) = lines.get(kept.len()..) {
        let Some((length, statement)) = statement(rest) else {
            // What follows a syntax error cannot be told apart, and the error must stay one.
            kept.resize(faulty_line(body).max(kept.len()), String::new());
            kept.push(PLACEHOLDER.to_owned());
            break;
        };
        let end = kept.len() + length;
        if first.trim_start().starts_with('[') {
            let path = table_path(&statement);
            is_in_free_table = is_free(&path);
            let brackets = if first.trim_start().starts_with("[[") { 2 } else { 1 };
            kept.push(format!("{}{}{}", "[".repeat(brackets), dotted(&path), "]".repeat(brackets)));
        } else if !is_in_free_table {
            kept.extend(setting(&statement));
        }
        kept.resize(end, String::new());
    }
    // containerd refuses a byte-order mark, so that is part of the fault.
    format!("{}{}\n", text.strip_suffix(body).unwrap_or_default(), kept.join("\n"))
}

/// The output of `containerd config dump`: a config or an error, with lines of its log.
pub fn dump(text: &str) -> String {
    if let Some(load_error) = text.lines().find(|line| line.starts_with("containerd: ")) {
        return logs::trim(Log::Service, load_error);
    }
    let is_log = |line: &&str| ["time=\"", "WARN[", "INFO["].iter().any(|start| line.starts_with(start));
    config(&text.lines().filter(|line| !is_log(line)).collect::<Vec<_>>().join("\n"))
}

/// The header, setting or comment that starts on the first line, and how many lines it takes.
fn statement(lines: &[&str]) -> Option<(usize, DocumentMut)> {
    (1..=MAX_SETTING_LINES)
        .map_while(|length| lines.get(..length))
        .find_map(|lines| Some((lines.len(), lines.concat().parse().ok()?)))
}

/// Counted from 0.
fn faulty_line(text: &str) -> usize {
    let start = text.parse::<DocumentMut>().err().and_then(|error| error.span()).map_or(0, |span| span.start);
    text.bytes().take(start).filter(|byte| *byte == b'\n').count()
}

fn table_path(header: &DocumentMut) -> Vec<&str> {
    let levels = std::iter::successors(header.iter().next(), |(_, table)| table.as_table()?.iter().next());
    levels.map(|(name, _)| name).collect()
}

fn is_free(path: &[&str]) -> bool {
    path.iter().any(|name| is_listed(FREE_TABLES, name))
}

fn dotted(path: &[&str]) -> String {
    path.iter().map(|name| Key::new(text(name)).to_string()).collect::<Vec<_>>().join(".")
}

fn setting(statement: &DocumentMut) -> Option<String> {
    let (path, old) = statement.get_values().into_iter().next()?;
    let path: Vec<&str> = path.into_iter().map(Key::get).collect();
    let name = path.last().filter(|_| !is_free(&path))?;
    Some(format!("{} = {}", dotted(&path), value(name, old)))
}

/// Built anew, so that no comment comes along.
fn value(name: &str, old: &Value) -> Value {
    match old {
        Value::InlineTable(table) => {
            let kept = table.iter().filter(|(name, _)| !is_free(&[name]));
            kept.map(|(name, inner)| (text(name), value(name, inner))).collect::<InlineTable>().into()
        }
        _ if !is_listed(SETTINGS, name) => PLACEHOLDER.into(),
        Value::String(string) if !string.value().contains('\n') => text(string.value()).into(),
        Value::Integer(number) => (*number.value()).into(),
        Value::Boolean(boolean) => (*boolean.value()).into(),
        Value::Array(items) => items.iter().map(|item| value(name, item)).collect(),
        _ => PLACEHOLDER.into(),
    }
}

fn text(old: &str) -> String {
    if old.starts_with("http") && old.contains("://") { urls::public(old) } else { old.to_owned() }
}
