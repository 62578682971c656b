//! Matches a line against every pattern of the catalogue. A search for literal words picks the regexes to try, and each
//! regex is compiled on first use.

use std::collections::{BTreeMap, HashMap};
use std::sync::{LazyLock, OnceLock};

use regex::bytes::{Regex, RegexBuilder};

use super::search::Search;
use super::{compare, literals};
use crate::causes::{self, Cause, Comparison, Pattern, harmless, recovery};
use crate::platforms;

pub static INDEX: LazyLock<Index> = LazyLock::new(Index::new);

/// Patterns are constants, and a test compiles each of them.
pub fn compile(regex: &str) -> Option<Regex> {
    RegexBuilder::new(regex).unicode(false).case_insensitive(true).build().ok()
}

struct LazyRegex {
    source: &'static str,
    compiled: OnceLock<Option<Regex>>,
}

impl LazyRegex {
    fn new(source: &'static str) -> Self {
        Self { source, compiled: OnceLock::new() }
    }

    fn find(&self, text: &[u8]) -> Option<usize> {
        self.compiled.get_or_init(|| compile(self.source)).as_ref()?.shortest_match(text)
    }
}

/// One regex to look for. It matches a fault, the context that a pattern requires, or a recovery.
pub struct Matcher {
    regex: LazyRegex,
    unless: Option<LazyRegex>,
    when: Option<Comparison>,
    /// The causes that it points to. Empty for context and recovery.
    pub causes: Vec<(&'static Cause, &'static Pattern)>,
}

impl Matcher {
    /// Returns the offset at which the match ends.
    pub fn find(&self, text: &[u8]) -> Option<usize> {
        let end = self.regex.find(text)?;
        let is_excluded = self.unless.as_ref().is_some_and(|unless| unless.find(text).is_some());
        (!is_excluded && self.when.is_none_or(|comparison| compare::holds(comparison, text))).then_some(end)
    }

    /// Whether the regex could match across two unrelated lines that were joined.
    pub fn has_wildcard(&self) -> bool {
        self.regex.source.contains(".*")
    }
}

/// A matcher's regex, its `unless` and its `when`.
type Key = (&'static str, Option<&'static str>, Option<Comparison>);

pub struct Index {
    pub matchers: Vec<Matcher>,
    ids: HashMap<Key, usize>,
    search: Search,
    matchers_by_word: Vec<Vec<usize>>,
}

impl Index {
    fn new() -> Self {
        let mut matchers = Vec::new();
        let mut ids = HashMap::new();
        let mut add = |(regex, unless, when): Key, cause_and_pattern: Option<_>| {
            let id = *ids.entry((regex, unless, when)).or_insert_with(|| {
                let regex = LazyRegex::new(regex);
                let unless = unless.map(LazyRegex::new);
                matchers.push(Matcher { regex, unless, when, causes: Vec::new() });
                matchers.len() - 1
            });
            matchers[id].causes.extend(cause_and_pattern);
        };
        let mut context = vec![recovery::JOINED, harmless::CAUTION, harmless::NOISE];
        context.extend(recovery::BY_LINK.map(|(_, regex)| regex));
        context.extend(platforms::ALL.iter().flat_map(|platform| platform.logs.registered));
        for &cause in causes::ALL {
            context.extend(cause.recovered_by);
            for pattern in cause.all_patterns() {
                add((pattern.regex, pattern.unless, pattern.when), Some((cause, pattern)));
                context.extend(pattern.given);
            }
        }
        context.into_iter().for_each(|regex| add((regex, None, None), None));

        let mut by_word = BTreeMap::<_, Vec<_>>::new();
        for (id, matcher) in matchers.iter().enumerate() {
            for word in literals::required(matcher.regex.source) {
                by_word.entry(word).or_default().push(id);
            }
        }
        let (words, matchers_by_word) = by_word.into_iter().unzip();
        Self { matchers, ids, search: Search::new(words), matchers_by_word }
    }

    /// The id of a context or recovery regex.
    pub fn id(&self, regex: &'static str) -> Option<usize> {
        self.ids.get(&(regex, None, None)).copied()
    }

    /// Fills `ids` with the matchers whose literal words are in `text`, in ascending order.
    pub fn candidates(&self, text: &[u8], scratch: &mut Vec<u8>, ids: &mut Vec<usize>) {
        ids.clear();
        self.search.find(text, scratch, |word| self.matchers_by_word[word].iter().for_each(|&id| ids.push(id)));
        ids.sort_unstable();
        ids.dedup();
    }

    /// The matchers that match `text`, in ascending order.
    pub fn matching(&self, text: &[u8]) -> Vec<usize> {
        let mut ids = Vec::new();
        self.candidates(text, &mut Vec::new(), &mut ids);
        self.keep_matching(text, &mut ids);
        ids
    }

    pub fn keep_matching(&self, text: &[u8], ids: &mut Vec<usize>) {
        ids.retain(|&id| self.matchers.get(id).is_some_and(|matcher| matcher.find(text).is_some()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::logs::search;

    #[test]
    fn every_regex_compiles_and_has_words_to_search_for() {
        let mut problems = Vec::new();
        for matcher in &INDEX.matchers {
            let sources = [Some(&matcher.regex), matcher.unless.as_ref()].into_iter().flatten();
            problems.extend(
                sources
                    .filter(|regex| compile(regex.source).is_none())
                    .map(|regex| format!("invalid: {}", regex.source)),
            );
            for word in
                literals::required(matcher.regex.source).iter().filter(|word| word.len() < search::MIN_WORD_BYTES)
            {
                problems.push(format!(
                    "{:?} is too short to search for: {}",
                    String::from_utf8_lossy(word),
                    matcher.regex.source
                ));
            }
        }
        assert!(problems.is_empty(), "{}", problems.join("\n"));
    }

    #[test]
    fn the_search_hides_no_match() {
        let mut ids = Vec::new();
        for line in include_str!("../../tests/data/wordings.txt").lines().map(str::as_bytes) {
            let mut all: Vec<usize> = (0..INDEX.matchers.len()).collect();
            INDEX.keep_matching(line, &mut all);
            INDEX.candidates(line, &mut Vec::new(), &mut ids);
            INDEX.keep_matching(line, &mut ids);
            assert_eq!(ids, all, "{}", String::from_utf8_lossy(line));
        }
    }
}
