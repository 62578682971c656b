//! Puts the values in a finding's evidence, such as a path, a port or two versions, into its summary, check and fix.

use joinctl_model::report::Finding;

use super::index;
use crate::causes::{Cause, Detail};

const MAX_VALUE_BYTES: usize = 200;

type Values = Vec<(String, String)>;

pub fn fill(finding: &mut Finding, cause: &Cause) {
    let found = cause.details.iter().find_map(|detail| Some((detail, values(detail, finding)?)));
    let Some((detail, values)) = found else { return };
    let filled = |text: &str| values.iter().fold(text.to_owned(), |text, (place, value)| text.replace(place, value));
    finding.summary = format!("{}: {}", cause.title, filled(detail.summary));
    if let (Some(check), Some(text)) = (&mut finding.check, detail.check) {
        *check = filled(text);
    }
    if let (Some(fix), Some(advice)) = (finding.fix.first_mut(), detail.advice) {
        fix.text = filled(advice);
        fix.command = detail.command.map(filled);
    }
}

/// Each `{name}` with its value, from the first quote that has them all.
fn values(detail: &Detail, finding: &Finding) -> Option<Values> {
    let regex = index::compile(detail.regex)?;
    finding.evidence.iter().find_map(|evidence| {
        let captures = regex.captures(evidence.text.as_bytes())?;
        let value_of = |name: &str| {
            let value = str::from_utf8(captures.name(name)?.as_bytes()).ok()?;
            is_plain_word(value).then(|| (format!("{{{name}}}"), value.to_owned()))
        };
        regex.capture_names().flatten().map(value_of).collect()
    })
}

/// The operator may paste a command that holds the value, so the shell must read it as one word that is no flag.
fn is_plain_word(value: &str) -> bool {
    (1..=MAX_VALUE_BYTES).contains(&value.len())
        && !value.starts_with('-')
        && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_./:+-".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::causes;

    #[test]
    fn every_place_in_a_text_is_a_group_of_its_regex() {
        for detail in causes::ALL.iter().flat_map(|cause| cause.details) {
            let regex = index::compile(detail.regex).unwrap();
            assert!(detail.command.is_none() || detail.advice.is_some(), "{}", detail.regex);
            for text in [Some(detail.summary), detail.check, detail.advice, detail.command].into_iter().flatten() {
                let names = regex.capture_names().flatten();
                let rest = names.fold(text.to_owned(), |text, name| text.replace(&format!("{{{name}}}"), ""));
                assert!(!rest.contains('{'), "{text}");
            }
        }
    }

    #[test]
    fn a_flag_or_shell_syntax_is_no_value() {
        for value in ["", "-rf", "a b", "a;b", "$(a)", "a'", "***"] {
            assert!(!is_plain_word(value), "{value}");
        }
    }
}
