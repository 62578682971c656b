//! Splits text into numbered lines of bounded length. From the journal's export format, only messages are kept.

use memchr::{memchr_iter, memchr2};

/// A longer line is read in pieces of this size.
const MAX_PIECE_BYTES: usize = 32 * 1024;
/// Consecutive pieces overlap by this much, so that no match is cut in two.
const OVERLAP_BYTES: usize = 1024;

pub fn starts_export(text: &[u8]) -> bool {
    text.starts_with(b"__CURSOR=") || text.starts_with(b"__REALTIME_TIMESTAMP=")
}

#[derive(Default)]
pub struct Splitter {
    partial: Vec<u8>,
    ended_lines: u64,
    seen_line_feed: bool,
    after_carriage_return: bool,
    export: bool,
    binary_field: Option<BinaryField>,
}

/// An export field written as its name, a 64-bit length and that many bytes.
#[derive(Default)]
struct BinaryField {
    is_message: bool,
    length_bytes: u8,
    left: u64,
}

impl Splitter {
    pub fn feed(&mut self, mut text: &[u8], emit: &mut impl FnMut(u64, &[u8])) {
        while !text.is_empty() {
            text = match self.binary_field.take() {
                Some(field) => self.read_binary_field(field, text, emit),
                None => self.read_line(text, emit),
            };
        }
    }

    pub fn finish(&mut self, emit: &mut impl FnMut(u64, &[u8])) {
        let line = std::mem::take(&mut self.partial);
        self.end_line(&line, emit);
    }

    fn read_line<'a>(&mut self, text: &'a [u8], emit: &mut impl FnMut(u64, &[u8])) -> &'a [u8] {
        let (line, rest) = text.split_at(memchr2(b'\n', b'\r', text).unwrap_or(text.len()));
        // A bare CR counts as a line only in a file without LFs. Elsewhere it redraws a progress bar.
        if !line.is_empty() && std::mem::take(&mut self.after_carriage_return) && !self.seen_line_feed {
            self.ended_lines += 1;
        }
        let Some((&ending, rest)) = rest.split_first() else {
            self.buffer(line, emit);
            return rest;
        };
        if self.partial.is_empty() && line.len() <= MAX_PIECE_BYTES {
            self.end_line(line, emit);
        } else {
            self.buffer(line, emit);
            self.finish(emit);
        }
        self.after_carriage_return = ending == b'\r';
        if ending == b'\n' {
            self.seen_line_feed = true;
            self.ended_lines += 1;
        }
        rest
    }

    fn buffer(&mut self, text: &[u8], emit: &mut impl FnMut(u64, &[u8])) {
        for chunk in text.chunks(MAX_PIECE_BYTES) {
            self.partial.extend_from_slice(chunk);
            while let Some((piece, [_, ..])) = self.partial.split_at_checked(MAX_PIECE_BYTES) {
                emit(self.ended_lines + 1, piece);
                self.partial.drain(..MAX_PIECE_BYTES - OVERLAP_BYTES);
            }
        }
    }

    fn end_line(&mut self, line: &[u8], emit: &mut impl FnMut(u64, &[u8])) {
        self.export |= starts_export(line);
        if !self.export {
            return emit(self.ended_lines + 1, line);
        }
        let name = line.iter().take_while(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_')).count();
        match line.split_at(name) {
            (b"MESSAGE", [b'=', message @ ..]) => emit(self.ended_lines + 1, message),
            ([_, ..], [b'=', ..]) => {}
            ([_, ..], []) => {
                self.binary_field = Some(BinaryField { is_message: line == b"MESSAGE", ..BinaryField::default() });
            }
            _ => emit(self.ended_lines + 1, line),
        }
    }

    fn read_binary_field<'a>(
        &mut self,
        mut field: BinaryField,
        text: &'a [u8],
        emit: &mut impl FnMut(u64, &[u8]),
    ) -> &'a [u8] {
        if let (0..8, Some((&byte, rest))) = (field.length_bytes, text.split_first()) {
            // No field is 4 GB long: what looked like a name was a word of plain text.
            if field.length_bytes >= 4 && byte != 0 {
                return text;
            }
            field.left |= u64::from(byte) << (8 * field.length_bytes);
            field.length_bytes += 1;
            self.ended_lines += u64::from(byte == b'\n');
            self.binary_field = Some(field);
            return rest;
        }
        let (data, rest) = text.split_at(text.len().min(usize::try_from(field.left).unwrap_or(usize::MAX)));
        field.left -= data.len() as u64;
        if field.is_message {
            self.buffer(data, emit);
        }
        if field.left == 0 {
            emit(self.ended_lines + 1, &std::mem::take(&mut self.partial));
        } else {
            self.binary_field = Some(field);
        }
        self.ended_lines += memchr_iter(b'\n', data).count() as u64;
        rest
    }
}
