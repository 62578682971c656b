//! The catalogue is complete, consistent and documented.

use std::collections::HashSet;
use std::path::Path;

use joinctl_core::causes::{self, Pattern};

#[test]
fn every_cause_is_described_once_in_a_file_of_its_name() {
    let mut names = HashSet::new();
    for cause in causes::ALL {
        assert!(names.insert(cause.name), "{} is listed twice", cause.name);
        assert!(cause.all_patterns().all(|pattern| (1..=Pattern::SURE).contains(&pattern.odds)), "{}", cause.name);
        let file = format!("src/causes/{}.rs", cause.name.replace('.', "/").replace('-', "_"));
        assert!(Path::new(&file).exists(), "{file}");
    }
    assert!(causes::find("net.unheard-of").is_none());
}

#[test]
fn every_cause_has_texts_of_its_own_in_the_form_that_the_manual_needs() {
    let is_prose = |text: &str, least_words: usize| text.ends_with('.') && text.split(' ').count() >= least_words;
    let mut seen = HashSet::new();
    let mut problems = Vec::new();
    for cause in causes::ALL {
        let rules = [
            // The manual puts it in a table, and adds a full stop.
            ("the title is one short line", cause.title.len() <= 100 && !cause.title.contains(['\n', '|'])),
            ("the title has no full stop", !cause.title.ends_with('.')),
            ("the explanation is a paragraph", is_prose(cause.explanation, 15)),
            ("the check is a command or a sentence", cause.check.contains('`') || is_prose(cause.check, 4)),
            ("the advice is a sentence", is_prose(cause.advice, 3)),
            ("no other cause has this title", seen.insert(cause.title)),
            ("no other cause has this explanation", seen.insert(cause.explanation)),
        ];
        let broken = rules.into_iter().filter(|(_, holds)| !holds);
        problems.extend(broken.map(|(rule, _)| format!("{} breaks the rule: {rule}", cause.name)));
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

#[test]
fn no_cause_explains_itself_away() {
    fn walk(name: &'static str, path: &[&str]) {
        assert!(!path.contains(&name), "{path:?} leads back to {name}");
        let cause = causes::find(name);
        assert!(cause.is_some(), "{path:?} names {name}, which does not exist");
        cause.iter().flat_map(|cause| cause.explained_by).for_each(|root| walk(root, &[path, &[name]].concat()));
    }
    causes::ALL.iter().for_each(|cause| walk(cause.name, &[]));
}

#[test]
fn the_manual_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/causes.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, causes::markdown()).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == causes::markdown(), "run this test with UPDATE_DOCS=1");
}
