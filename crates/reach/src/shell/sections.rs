//! Cuts an output stream at a sequence of markers, keeping a bounded part of each section.

use crate::util::find;

const DEFAULT_LIMIT: usize = 16 << 10;

#[derive(Default)]
struct Section {
    bytes: Vec<u8>,
    dropped: usize,
}

/// Section `n` is what came after `n` markers.
pub struct Sections {
    markers: Vec<String>,
    done: Vec<Section>,
    current: Section,
    /// The end of the input so far, when it may be the start of the next marker.
    pending: Vec<u8>,
    /// One section may have a limit of its own.
    special_limit: Option<(usize, usize)>,
}

impl Sections {
    pub fn new(markers: Vec<String>) -> Self {
        Self { markers, done: Vec::new(), current: Section::default(), pending: Vec::new(), special_limit: None }
    }

    pub fn limit(&mut self, section: usize, bytes: usize) {
        self.special_limit = Some((section, bytes));
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        let mut input = std::mem::take(&mut self.pending);
        input.extend_from_slice(bytes);
        let mut rest = input.as_slice();
        while let Some(marker) = self.markers.get(self.done.len()).map(String::as_bytes) {
            let Some(at) = find(rest, marker) else {
                let overlap = (1..marker.len()).rev().find(|n| rest.ends_with(&marker[..*n])).unwrap_or(0);
                let (sure, unsure) = rest.split_at(rest.len() - overlap);
                self.pending = unsure.to_vec();
                rest = sure;
                break;
            };
            let before = &rest[..at];
            let after = &rest[at + marker.len()..];
            self.keep(before);
            self.done.push(std::mem::take(&mut self.current));
            rest = after;
        }
        self.keep(rest);
    }

    fn keep(&mut self, bytes: &[u8]) {
        let limit = self.special_limit.filter(|(n, _)| *n == self.done.len()).map_or(DEFAULT_LIMIT, |(_, limit)| limit);
        let room = limit.saturating_sub(self.current.bytes.len());
        let (kept, dropped) = bytes.split_at(room.min(bytes.len()));
        self.current.bytes.extend_from_slice(kept);
        self.current.dropped = self.current.dropped.saturating_add(dropped.len());
    }

    /// The number of the section that is being filled.
    pub fn position(&self) -> usize {
        self.done.len()
    }

    fn section(&self, number: usize) -> Option<&Section> {
        self.done.iter().chain([&self.current]).nth(number)
    }

    pub fn text(&self, number: usize) -> String {
        let Some(section) = self.section(number) else { return String::new() };
        let pending: &[u8] = if number == self.position() && section.dropped == 0 { &self.pending } else { &[] };
        String::from_utf8_lossy(&[&section.bytes, pending].concat()).into_owned()
    }

    pub fn dropped(&self, number: usize) -> usize {
        self.section(number).map_or(0, |section| section.dropped)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::util::seeded())]
        #[test]
        fn the_cuts_do_not_depend_on_how_the_bytes_arrive(
            parts in prop::array::uniform3("[<ab\n]{0,20}"),
            chunk in 1usize..9,
            limit in 0usize..25,
        ) {
            let mut sections = Sections::new(vec!["<a>".into(), "<b>".into()]);
            sections.limit(1, limit);
            let [first, second, third] = &parts;
            format!("{first}<a>{second}<b>{third}").as_bytes().chunks(chunk).for_each(|bytes| sections.feed(bytes));
            prop_assert_eq!(&sections.text(0), first);
            prop_assert_eq!(sections.text(1), &second[..limit.min(second.len())]);
            prop_assert_eq!(sections.dropped(1), second.len().saturating_sub(limit));
            prop_assert_eq!(&sections.text(2), third);
        }
    }
}
