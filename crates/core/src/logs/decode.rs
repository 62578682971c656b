//! Tells UTF-8 from UTF-16 and from binary data by the first bytes, and passes on UTF-8.

use super::lines;

const SAMPLE: usize = 4096;
const BINARY_MAGIC: [&[u8]; 6] = [b"\x7fELF", b"LPKSHHRH", b"\x89PNG", b"%PDF-", b"PK\x03\x04", b"\xff\xd8\xff"];

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Utf8,
    Utf16(ByteOrder),
    Binary,
}

#[derive(Default)]
pub struct Decoder {
    encoding: Option<Encoding>,
    /// The sample until the encoding is known; then the bytes of an unfinished UTF-16 character.
    held: Vec<u8>,
}

impl Decoder {
    pub fn is_binary(&self) -> bool {
        self.encoding.unwrap_or_else(|| sniff(&self.held).0) == Encoding::Binary
    }

    pub fn feed(&mut self, mut bytes: &[u8], emit: &mut impl FnMut(&[u8])) {
        if self.encoding.is_none() {
            let (sample, rest) = bytes.split_at(bytes.len().min(SAMPLE - self.held.len()));
            self.held.extend_from_slice(sample);
            if self.held.len() < SAMPLE {
                return;
            }
            self.finish(emit);
            bytes = rest;
        }
        match self.encoding {
            Some(Encoding::Utf8) => emit(bytes),
            Some(Encoding::Utf16(unit)) => {
                bytes.chunks(1 << 16).for_each(|chunk| emit(self.utf16(chunk, unit).as_bytes()))
            }
            Some(Encoding::Binary) | None => {}
        }
    }

    /// Decides on the sample as it stands, and passes it on.
    pub fn finish(&mut self, emit: &mut impl FnMut(&[u8])) {
        if self.encoding.is_none() {
            let sample = std::mem::take(&mut self.held);
            let (encoding, text) = sniff(&sample);
            self.encoding = Some(encoding);
            self.feed(text, emit);
        }
    }

    fn utf16(&mut self, bytes: &[u8], order: ByteOrder) -> String {
        self.held.extend_from_slice(bytes);
        let unit = |pair: &[u8; 2]| match order {
            ByteOrder::Little => u16::from_le_bytes(*pair),
            ByteOrder::Big => u16::from_be_bytes(*pair),
        };
        let mut units: Vec<u16> = self.held.as_chunks().0.iter().map(unit).collect();
        units.pop_if(|last| (0xd800..0xdc00).contains(last));
        self.held.drain(..units.len() * 2);
        String::from_utf16_lossy(&units)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum ByteOrder {
    Little,
    Big,
}

/// The encoding, and the sample without its byte order mark.
fn sniff(sample: &[u8]) -> (Encoding, &[u8]) {
    match sample {
        [0xef, 0xbb, 0xbf, text @ ..] => return (Encoding::Utf8, text),
        [0xff, 0xfe, text @ ..] => return (Encoding::Utf16(ByteOrder::Little), text),
        [0xfe, 0xff, text @ ..] => return (Encoding::Utf16(ByteOrder::Big), text),
        _ => {}
    }
    let pairs = sample.as_chunks::<2>().0;
    let mostly = |test: fn(&&[u8; 2]) -> bool| pairs.iter().filter(test).count() * 2 > pairs.len();
    // Consoles and files that survived a crash hold NULs, so those do not count against text.
    let odd = sample.iter().filter(|byte| matches!(byte, 1..=6 | 14..=26 | 28..=31)).count();
    let filled = sample.iter().filter(|&&byte| byte != 0).count();
    let encoding = if BINARY_MAGIC.iter().any(|magic| sample.starts_with(magic)) {
        Encoding::Binary
    } else if mostly(|pair| matches!(pair, [9..=126, 0])) {
        Encoding::Utf16(ByteOrder::Little)
    } else if mostly(|pair| matches!(pair, [0, 9..=126])) {
        Encoding::Utf16(ByteOrder::Big)
    } else if odd >= 4 && odd * 20 > filled && !lines::starts_export(sample) {
        Encoding::Binary
    } else {
        Encoding::Utf8
    };
    (encoding, sample)
}
