//! Remembers the match result for lines that repeat with only their times, IDs and names changed.
//!
//! Each kind of line learns which of its characters vary. A line that differs anywhere else, as in a port that
//! has always been the same, is matched in full.

const TRUSTED_AFTER: u64 = 64;
const CHECK_EVERY: u64 = 1024;
const SLOTS: usize = 1 << 13;
const LINE_BYTES: std::ops::RangeInclusive<usize> = BLOCK_BYTES..=2048;
/// A short log gains nothing from the table, and would pay for making it.
const UNCACHED_LINES: u64 = 1000;

/// Lines are read in blocks, for speed. The last block overlaps the one before it.
const BLOCK_BYTES: usize = 16;
type Block = [u8; BLOCK_BYTES];

#[derive(Default)]
pub struct MatchCache {
    lines: u64,
    slots: Vec<Kind>,
}

/// Lines that have words of the same lengths in the same places.
#[derive(Clone, Default)]
struct Kind {
    hash: u64,
    times: u64,
    example: Vec<u8>,
    /// 0xff for each byte that has always been that of the example, and 0 for the others.
    fixed: Vec<u8>,
    group: Option<usize>,
    /// The characters that vary have changed the result before, so the regexes always run.
    is_unpredictable: bool,
    /// It has repeated since another kind last asked for its slot.
    is_in_use: bool,
}

impl MatchCache {
    /// The group that the line belongs to, if any. `find` is called unless the result is known.
    pub fn group(&mut self, text: &[u8], find: impl FnOnce() -> Option<usize>) -> Option<usize> {
        self.lines += 1;
        if self.lines <= UNCACHED_LINES || !LINE_BYTES.contains(&text.len()) {
            return find();
        }
        if self.slots.is_empty() {
            self.slots.resize(SLOTS, Kind::default());
        }
        let hash = hash(text);
        let Some(kind) = self.slots.get_mut((hash >> (64 - SLOTS.ilog2())) as usize) else { return find() };
        if kind.hash != hash {
            // Many lines never repeat. They are not copied, and one of them does not displace a kind that is in use.
            if !std::mem::take(&mut kind.is_in_use) {
                (kind.hash, kind.times) = (hash, 0);
            }
            return find();
        }
        kind.is_in_use = true;
        if !kind.covers(text) {
            kind.learn(text, find());
        }
        kind.times += 1;
        kind.group
    }
}

/// Depends only on the line's length, and on the places of its spaces and its punctuation from `!` to `/`.
fn hash(text: &[u8]) -> u64 {
    const EACH_BYTE: u64 = u64::from_le_bytes([1; 8]);
    // The sum sets the top bit of each byte that is `0` or comes after it.
    let word_bytes = |bytes: u64| bytes.wrapping_add(EACH_BYTE * u64::from(0x80 - b'0')) & (EACH_BYTE * 0x80);
    let mix = |hash: u64, block: &Block| {
        let block = u128::from_le_bytes(*block);
        let layout = (word_bytes(block as u64) >> 7) | (word_bytes((block >> 64) as u64) >> 3);
        (hash.rotate_left(23) ^ layout).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    text.as_chunks().0.iter().chain(text.last_chunk()).fold(text.len() as u64, mix)
}

impl Kind {
    fn covers(&self, text: &[u8]) -> bool {
        if self.is_unpredictable || self.times < TRUSTED_AFTER || self.times.is_multiple_of(CHECK_EVERY) {
            return false;
        }
        let whole = text.as_chunks().0.iter().zip(self.example.as_chunks().0).zip(self.fixed.as_chunks().0);
        let last = text.last_chunk().zip(self.example.last_chunk()).zip(self.fixed.last_chunk());
        let bits = |block: &Block| u128::from_le_bytes(*block);
        let changes = whole.chain(last).map(|((block, known), fixed)| (bits(block) ^ bits(known)) & bits(fixed));
        changes.fold(0, |all, change| all | change) == 0
    }

    fn learn(&mut self, text: &[u8], group: Option<usize>) {
        if self.times == 0 {
            text.clone_into(&mut self.example);
            self.fixed.clear();
            self.fixed.resize(text.len(), 0xff);
        }
        for ((fixed, known), byte) in self.fixed.iter_mut().zip(&self.example).zip(text) {
            *fixed &= if known == byte { 0xff } else { 0 };
        }
        self.is_unpredictable = self.times > 0 && (self.is_unpredictable || group != self.group);
        self.group = group;
    }
}
