//! Finds which of several thousand words are in a line, ignoring case.
//!
//! An Aho-Corasick automaton for so many words is slow to build, and misses the CPU cache on every byte. Here a few
//! bytes of each word are hashed into a small bit set, which is checked at every second position of the line.

/// The shortest word that can be found.
pub const MIN_WORD_BYTES: usize = 5;
const SLOTS: usize = 1 << 18;
const BUCKETS: usize = 1 << 12;

pub struct Search {
    words: Vec<Vec<u8>>,
    marks: Box<[u64; SLOTS / 64]>,
    buckets: Vec<Vec<Mark>>,
}

#[derive(Clone)]
struct Mark {
    slot: usize,
    word: usize,
    /// Where the marked bytes are in the word.
    offset: usize,
}

fn slot(bytes: u64) -> usize {
    (bytes.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize
}

/// The slot of each run of 8 bytes in the word, or of 4 in a short word.
fn slots_of(word: &[u8]) -> impl Iterator<Item = usize> {
    let runs = word.windows(if word.len() > 8 { 8 } else { MIN_WORD_BYTES - 1 });
    runs.map(|run| slot(run.iter().rfold(0, |bytes, &byte| bytes << 8 | u64::from(byte))))
}

impl Search {
    /// `words` are in lower case.
    pub fn new(words: Vec<Vec<u8>>) -> Self {
        // Text that many patterns share ("failed to") is also common in logs, so it makes a poor filter.
        let mut uses = vec![0_u8; SLOTS / 4];
        for slot in words.iter().flat_map(|word| slots_of(word)) {
            uses[slot / 4] = uses[slot / 4].saturating_add(1);
        }
        let mut marks = Box::new([0; SLOTS / 64]);
        let mut buckets = vec![Vec::new(); BUCKETS];
        for (id, word) in words.iter().enumerate() {
            let slots: Vec<_> = slots_of(word).enumerate().collect();
            // Of two neighbouring runs, one starts at an even position of the line.
            let rarest = slots.windows(2).min_by_key(|pair| pair.iter().map(|(_, slot)| uses[slot / 4]).max());
            for &(offset, slot) in rarest.unwrap_or_default() {
                marks[slot / 64] |= 1 << (slot % 64);
                buckets[slot % BUCKETS].push(Mark { slot, word: id, offset });
            }
        }
        Self { words, marks, buckets }
    }

    /// Calls `found` with the index of each word in `line`, perhaps more than once.
    pub fn find(&self, line: &[u8], scratch: &mut Vec<u8>, mut found: impl FnMut(usize)) {
        scratch.clear();
        scratch.extend(line.iter().map(u8::to_ascii_lowercase));
        scratch.extend([0; 4]);
        let mut at = 0;
        while let Some(bytes) = scratch.get(at..).and_then(<[u8]>::first_chunk) {
            let bytes = u64::from_le_bytes(*bytes);
            for slot in [slot(bytes), slot(bytes & 0xffff_ffff)] {
                if self.marks[slot / 64] & 1 << (slot % 64) != 0 {
                    self.confirm(slot, scratch, at, &mut found);
                }
            }
            at += 2;
        }
    }

    #[cold]
    fn confirm(&self, slot: usize, line: &[u8], at: usize, found: &mut impl FnMut(usize)) {
        for mark in self.buckets[slot % BUCKETS].iter().filter(|mark| mark.slot == slot) {
            let word = self.words[mark.word].as_slice();
            let text = at.checked_sub(mark.offset).and_then(|start| line.get(start..start + word.len()));
            // The ends rule out most words without a call to memcmp.
            if text.is_some_and(|text| text.first() == word.first() && text.last() == word.last() && text == word) {
                found(mark.word);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn finds_what_a_plain_search_finds(words in prop::collection::vec("[ab]{5,11}", 1..99), line in "[abA]{0,60}") {
            let mut found = BTreeSet::new();
            let search = Search::new(words.iter().map(|word| word.clone().into_bytes()).collect());
            search.find(line.as_bytes(), &mut Vec::new(), |id| _ = found.insert(id));
            prop_assert_eq!(found, (0..words.len()).filter(|&id| line.to_lowercase().contains(&words[id])).collect());
        }
    }
}
