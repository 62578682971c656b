//! A config that containerd refuses: the slips that can be repaired with every setting kept, and the line at fault.

use toml_edit::{DocumentMut, Item};

use super::{CONFIG, DesiredSettings, Layout, merge, strings};

pub struct Repair {
    pub config: String,
    /// What was done, as the start of a title.
    pub action: String,
}

/// `load_error` is containerd's error message. A line that cannot be read is never dropped or guessed at: it may be the `root`
/// under which every container is kept.
pub fn repair(config: &str, load_error: &str) -> Option<Repair> {
    if !is_about_main_file(load_error) {
        return None;
    }
    let repaired =
        |config: String, action: String| config.parse::<DocumentMut>().is_ok().then_some(Repair { config, action });
    if let Some(rest) = config.strip_prefix('\u{feff}') {
        return repaired(rest.to_owned(), "Take the byte-order mark out of".to_owned());
    }
    if let Some(number) = syntax_error(config).map(|(number, _)| number) {
        return repaired(without_repeat(config, number)?, format!("Take line {number}, which repeats another, out of"));
    }
    let disabled = strings(config.parse::<DocumentMut>().ok()?.get("disabled_plugins"));
    if load_error.contains("invalid disabled plugin URI") && disabled.iter().any(|plugin| plugin == "cri") {
        return repaired(
            merge(config, &DesiredSettings::default()).ok()?,
            "Take \"cri\" out of disabled_plugins in".to_owned(),
        );
    }
    if load_error.contains("systemd_cgroup") {
        return repaired(
            with_systemd_cgroup_moved(config)?,
            "Turn systemd_cgroup into runc's SystemdCgroup in".to_owned(),
        );
    }
    None
}

/// A file that the config imports may be the one at fault.
fn is_about_main_file(load_error: &str) -> bool {
    let mut words = load_error.split([' ', '"', ':']);
    !words.any(|word| word.starts_with('/') && word.ends_with(".toml") && word != CONFIG)
}

/// The line's number, and what is wrong there.
pub(super) fn syntax_error(config: &str) -> Option<(usize, String)> {
    let config = config.trim_start_matches('\u{feff}');
    let error = config.parse::<DocumentMut>().err()?;
    let before = config.as_bytes().get(..error.span()?.start)?;
    Some((before.iter().filter(|byte| **byte == b'\n').count() + 1, error.message().to_owned()))
}

/// Without that line, if the same table has the very same setting above it.
fn without_repeat(config: &str, number: usize) -> Option<String> {
    let mut lines: Vec<&str> = config.split_inclusive('\n').collect();
    let (line, above) = lines.get(..number)?.split_last()?;
    let mut in_table = above.iter().rev().take_while(|other| !other.trim_start().starts_with('['));
    in_table.find(|other| other.trim() == line.trim() && line.contains('='))?;
    lines.remove(number - 1);
    Some(lines.concat())
}

/// `systemd_cgroup` is for a runtime that containerd 1.4 retired, and asks for what runc calls `SystemdCgroup`.
fn with_systemd_cgroup_moved(config: &str) -> Option<String> {
    let mut document = config.parse::<DocumentMut>().ok()?;
    let plugin = Layout::of(&document).runtime;
    let cri = document.get_mut("plugins")?.as_table_like_mut()?.get_mut(plugin)?.as_table_like_mut()?;
    cri.remove("systemd_cgroup").as_ref().and_then(Item::as_bool).filter(|is_on| *is_on)?;
    merge(&document.to_string(), &DesiredSettings { systemd_cgroup: Some(true), ..DesiredSettings::default() }).ok()
}

/// The number of the line at fault: where the file cannot be parsed, or the one line with a setting that containerd names.
pub fn faulty_line(config: &str, load_error: &str) -> Option<usize> {
    if !is_about_main_file(load_error) {
        return None;
    }
    let words: Vec<&str> = load_error.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').collect();
    let is_named = |line: &str| {
        line.split_once('=')
            .map(|(name, _)| name.trim())
            .is_some_and(|name| name.contains('_') && words.contains(&name))
    };
    let named: Vec<usize> =
        config.lines().zip(1..).filter(|(line, _)| is_named(line)).map(|(_, number)| number).collect();
    syntax_error(config).map(|(number, _)| number).or(named.first().copied().filter(|_| named.len() == 1))
}
