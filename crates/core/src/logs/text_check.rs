//! Holds back the start of a log until it is known to be text.

use joinctl_model::text::{self, SAMPLE_BYTES, TextError};

use super::lines;

const BINARY_MAGIC: [&[u8]; 6] = [b"\x7fELF", b"LPKSHHRH", b"\x89PNG", b"%PDF-", b"PK\x03\x04", b"\xff\xd8\xff"];

pub enum TextCheck {
    Sampling(Vec<u8>),
    Passed,
    Failed(TextError),
}

impl Default for TextCheck {
    fn default() -> Self {
        Self::Sampling(Vec::new())
    }
}

impl TextCheck {
    pub fn problem(&self) -> Option<TextError> {
        match self {
            Self::Sampling(sample) => find_problem(sample),
            Self::Passed => None,
            Self::Failed(problem) => Some(*problem),
        }
    }

    pub fn feed(&mut self, mut bytes: &[u8], emit: &mut impl FnMut(&[u8])) {
        if let Self::Sampling(sample) = self {
            let (start, rest) = bytes.split_at(bytes.len().min(SAMPLE_BYTES - sample.len()));
            sample.extend_from_slice(start);
            if sample.len() < SAMPLE_BYTES {
                return;
            }
            self.finish(emit);
            bytes = rest;
        }
        if let Self::Passed = self {
            emit(bytes);
        }
    }

    /// Checks the sample, however short it is, and emits it if it is text.
    pub fn finish(&mut self, emit: &mut impl FnMut(&[u8])) {
        let Self::Sampling(sample) = self else { return };
        match find_problem(sample) {
            Some(problem) => *self = Self::Failed(problem),
            None => {
                emit(sample);
                *self = Self::Passed;
            }
        }
    }
}

fn find_problem(sample: &[u8]) -> Option<TextError> {
    if BINARY_MAGIC.iter().any(|magic| sample.starts_with(magic)) {
        return Some(TextError::Binary);
    }
    if text::is_utf16_without_bom(sample) {
        return Some(TextError::Utf16WithoutBom);
    }
    // Console logs and files that survived a crash contain NULs, so NULs are not a sign of binary data.
    let control_bytes = sample.iter().filter(|byte| matches!(byte, 1..=6 | 14..=26 | 28..=31)).count();
    let non_nul_bytes = sample.iter().filter(|&&byte| byte != 0).count();
    let is_binary = control_bytes >= 4 && control_bytes * 20 > non_nul_bytes && !lines::starts_export(sample);
    is_binary.then_some(TextError::Binary)
}
