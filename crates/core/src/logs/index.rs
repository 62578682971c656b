//! Every wording of the catalogue behind one multi-string search. A regex is compiled when a line first needs it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{LazyLock, OnceLock};

use regex::bytes::{Regex, RegexBuilder};

use super::literals;
use super::search::Search;
use crate::causes::{self, Cause, Pattern, harmless, recovery};
use crate::platforms;

pub static INDEX: LazyLock<Index> = LazyLock::new(Index::new);

/// Patterns are constants, and a test compiles each of them.
pub fn compile(regex: &str) -> Option<Regex> {
    RegexBuilder::new(regex).unicode(false).case_insensitive(true).build().ok()
}

struct LazyRegex(&'static str, OnceLock<Option<Regex>>);

impl LazyRegex {
    fn new(source: &'static str) -> Self {
        Self(source, OnceLock::new())
    }

    fn find(&self, text: &[u8]) -> Option<usize> {
        self.1.get_or_init(|| compile(self.0)).as_ref()?.shortest_match(text)
    }
}

/// Something to look for: a fault, or a line that gives a fault context or shows its end.
pub struct Wording {
    regex: LazyRegex,
    unless: Option<LazyRegex>,
    /// The causes that it points to. Empty for context and recovery.
    pub suspects: Vec<(&'static Cause, &'static Pattern)>,
}

impl Wording {
    /// Where a match ends.
    pub fn find(&self, text: &[u8]) -> Option<usize> {
        self.regex.find(text).filter(|_| self.unless.as_ref().is_none_or(|unless| unless.find(text).is_none()))
    }

    /// Whether it could match the halves of two unrelated lines that were joined.
    pub fn has_gap(&self) -> bool {
        self.regex.0.contains(".*")
    }
}

pub struct Index {
    pub wordings: Vec<Wording>,
    ids: HashMap<(&'static str, Option<&'static str>), usize>,
    search: Search,
    wordings_of_word: Vec<Vec<usize>>,
}

impl Index {
    fn new() -> Self {
        let (mut wordings, mut ids) = (Vec::new(), HashMap::new());
        let mut add = |regex, unless: Option<_>, suspect: Option<_>| {
            let id = *ids.entry((regex, unless)).or_insert_with(|| {
                let (regex, unless) = (LazyRegex::new(regex), unless.map(LazyRegex::new));
                wordings.push(Wording { regex, unless, suspects: Vec::new() });
                wordings.len() - 1
            });
            wordings[id].suspects.extend(suspect);
        };
        let mut context = vec![recovery::JOINED, harmless::CAUTION, harmless::NOISE];
        context.extend(recovery::BY_LINK.map(|(_, regex)| regex));
        context.extend(platforms::ALL.iter().flat_map(|platform| platform.logs.registered));
        for &cause in causes::ALL {
            context.extend(cause.recovered_by);
            for pattern in cause.all_patterns() {
                add(pattern.regex, pattern.unless, Some((cause, pattern)));
                context.extend(pattern.given);
            }
        }
        context.into_iter().for_each(|regex| add(regex, None, None));

        let mut by_word = BTreeMap::<_, Vec<_>>::new();
        for (id, wording) in wordings.iter().enumerate() {
            for word in literals::required(wording.regex.0) {
                by_word.entry(word).or_default().push(id);
            }
        }
        let (words, wordings_of_word) = by_word.into_iter().unzip();
        Self { wordings, ids, search: Search::new(words), wordings_of_word }
    }

    /// The id of a context or recovery wording.
    pub fn id(&self, regex: &'static str) -> Option<usize> {
        self.ids.get(&(regex, None)).copied()
    }

    /// The ids, in order, of the wordings that may match.
    pub fn candidates(&self, text: &[u8], scratch: &mut Vec<u8>, ids: &mut Vec<usize>) {
        ids.clear();
        self.search.find(text, scratch, |word| self.wordings_of_word[word].iter().for_each(|&id| ids.push(id)));
        ids.sort_unstable();
        ids.dedup();
    }

    pub fn keep_matching(&self, text: &[u8], ids: &mut Vec<usize>) {
        ids.retain(|&id| self.wordings.get(id).is_some_and(|wording| wording.find(text).is_some()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::logs::search;

    #[test]
    fn every_regex_compiles_and_has_words_to_search_for() {
        let mut faults = Vec::new();
        for wording in &INDEX.wordings {
            let sources = [Some(&wording.regex), wording.unless.as_ref()].into_iter().flatten();
            faults.extend(
                sources.filter(|regex| compile(regex.0).is_none()).map(|regex| format!("invalid: {}", regex.0)),
            );
            for word in literals::required(wording.regex.0).iter().filter(|word| word.len() < search::SHORTEST) {
                faults.push(format!(
                    "{:?} is too short to search for: {}",
                    String::from_utf8_lossy(word),
                    wording.regex.0
                ));
            }
        }
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }

    #[test]
    fn the_search_hides_no_match() {
        let mut ids = Vec::new();
        for line in include_str!("../../tests/data/wordings.txt").lines().map(str::as_bytes) {
            let mut all: Vec<usize> = (0..INDEX.wordings.len()).collect();
            INDEX.keep_matching(line, &mut all);
            INDEX.candidates(line, &mut Vec::new(), &mut ids);
            INDEX.keep_matching(line, &mut ids);
            assert_eq!(ids, all, "{}", String::from_utf8_lossy(line));
        }
    }
}
