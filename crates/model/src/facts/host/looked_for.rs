//! The section in which a recording says what was looked for. Only that can be called absent.

use super::{EmbeddedKubelet, Host, Lookup, PATHS, Scope, Section};

const BEFORE_THE_RECORD: &str = include_str!("looked_for_before_the_record.txt");

/// The section's text: each line is a word, and what that applies to.
pub(super) fn record(scope: Scope, paths: &[(Lookup, &str)], kubelets: &[&EmbeddedKubelet]) -> String {
    let sections = Section::ALL.iter().filter(|section| section.scope() <= scope && section.is_saved());
    let mut lines: Vec<String> = sections.map(|section| format!("section {}", section.name())).collect();
    if scope >= Scope::Host {
        lines.extend(paths.iter().map(|(lookup, pattern)| format!("{} {pattern}", lookup.word())));
        lines.extend(
            kubelets
                .iter()
                .map(|kubelet| format!("kubelet {} {} {}", kubelet.unit, kubelet.flags_file, kubelet.variables)),
        );
    }
    lines.join("\n")
}

#[derive(Clone, Copy)]
pub(super) struct LookedFor<'a>(&'a str);

impl<'a> LookedFor<'a> {
    fn entries(self, word: &'static str) -> impl Iterator<Item = &'a str> {
        self.0.lines().filter_map(move |line| line.strip_prefix(word)?.strip_prefix(' '))
    }

    pub fn sections(self) -> impl Iterator<Item = Section> {
        self.entries("section").filter_map(Section::named)
    }

    pub fn paths(self) -> impl Iterator<Item = (Lookup, &'a str)> {
        Lookup::ALL.into_iter().flat_map(move |lookup| self.entries(lookup.word()).map(move |path| (lookup, path)))
    }

    /// The unit, the file of flags and the variables of each.
    pub fn embedded_kubelets(self) -> impl Iterator<Item = (&'a str, &'a str, &'a str)> {
        self.entries("kubelet").filter_map(|entry| {
            let mut words = entry.splitn(3, ' ');
            Some((words.next()?, words.next()?, words.next().unwrap_or_default()))
        })
    }

    /// Rules and plans rely on the paths that every release has looked for. These are the ones that it lacks.
    pub fn skipped_vital_paths(self) -> Vec<&'static str> {
        if self.0 == BEFORE_THE_RECORD {
            return Vec::new();
        }
        let own: Vec<_> = self.paths().collect();
        let skipped =
            LookedFor(BEFORE_THE_RECORD).paths().filter(|entry| !own.contains(entry) && PATHS.contains(entry));
        skipped.map(|(_, pattern)| pattern).collect()
    }
}

impl Host {
    pub(super) fn looked_for(&self) -> LookedFor<'_> {
        match self.section(Section::LookedFor) {
            Some(record) => LookedFor(record),
            None if self.has_failed(Section::LookedFor) => LookedFor(""),
            None => LookedFor(BEFORE_THE_RECORD),
        }
    }
}
