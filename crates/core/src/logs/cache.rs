//! Caches the match result for lines that repeat with only their hexadecimal digits changed.

use std::collections::HashMap;

const TRUSTED_AFTER: u64 = 64;
const CHECK_EVERY: u64 = 64;
const MAX_ENTRIES: usize = 50_000;

/// The group that each line template belongs to, if any.
#[derive(Default)]
pub struct MatchCache(HashMap<u64, CacheEntry>);

#[derive(Default)]
pub struct CacheEntry {
    times: u64,
    group: Option<usize>,
    /// The digits have changed the result before, so the regexes always run.
    varies: bool,
}

impl MatchCache {
    pub fn entry(&mut self, text: &[u8], candidates: &[usize], scratch: &mut Vec<u8>) -> &mut CacheEntry {
        let is_digit = |byte: u8| (byte.wrapping_sub(b'0') < 10) | (byte.wrapping_sub(b'a') < 6);
        scratch.clear();
        scratch.extend(text.iter().map(|&byte| if is_digit(byte) { b'0' } else { byte }));
        scratch.extend([0; 7]);
        let words = scratch.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let mix = |hash: u64, word: u64| (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let hash = words.chain(candidates.iter().map(|&id| id as u64)).fold(0, mix);
        if self.0.len() >= MAX_ENTRIES {
            self.0.clear();
        }
        self.0.entry(hash).or_default()
    }
}

impl CacheEntry {
    pub fn group(&mut self, run_regexes: impl FnOnce() -> Option<usize>) -> Option<usize> {
        if self.varies || self.times < TRUSTED_AFTER || self.times.is_multiple_of(CHECK_EVERY) {
            let group = run_regexes();
            self.varies |= self.times > 0 && group != self.group;
            self.group = group;
        }
        self.times += 1;
        self.group
    }
}
