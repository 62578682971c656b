//! Spares the regexes on a line that has come many times with nothing changed but its (hexadecimal) digits.

use std::collections::HashMap;

const TRUSTED_AFTER: u64 = 64;
const CHECK_EVERY: u64 = 64;
const MAX_SHAPES: usize = 50_000;

/// The sighting that lines of each shape have led to, if any.
#[derive(Default)]
pub struct Repeats(HashMap<u64, Shape>);

#[derive(Default)]
pub struct Shape {
    times: u64,
    sighting: Option<usize>,
    /// Its digits have changed the outcome, so it is always matched.
    varies: bool,
}

impl Repeats {
    pub fn shape(&mut self, text: &[u8], candidates: &[usize], scratch: &mut Vec<u8>) -> &mut Shape {
        let is_digit = |byte: u8| (byte.wrapping_sub(b'0') < 10) | (byte.wrapping_sub(b'a') < 6);
        scratch.clear();
        scratch.extend(text.iter().map(|&byte| if is_digit(byte) { b'0' } else { byte }));
        scratch.extend([0; 7]);
        let words = scratch.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let mix = |hash: u64, word: u64| (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let hash = words.chain(candidates.iter().map(|&id| id as u64)).fold(0, mix);
        if self.0.len() >= MAX_SHAPES {
            self.0.clear();
        }
        self.0.entry(hash).or_default()
    }
}

impl Shape {
    pub fn sighting(&mut self, work_out: impl FnOnce() -> Option<usize>) -> Option<usize> {
        if self.varies || self.times < TRUSTED_AFTER || self.times.is_multiple_of(CHECK_EVERY) {
            let sighting = work_out();
            self.varies |= self.times > 0 && sighting != self.sighting;
            self.sighting = sighting;
        }
        self.times += 1;
        self.sighting
    }
}
