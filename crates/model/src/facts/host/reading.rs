//! What has arrived from a host over several runs of the script, and what is left to ask for.

use std::collections::BTreeMap;

use super::output::{FAILED, HEADER, name_and_text};
use super::{Host, Scope, Section};

/// From worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    NotBegun,
    Unfinished,
    /// It ended, but one of its commands failed.
    Failed,
    Read,
}

/// A section with its followers, as the script printed them.
#[derive(Debug)]
struct Printed {
    state: State,
    text: String,
}

#[derive(Debug)]
pub struct Reading {
    scope: Scope,
    printed: BTreeMap<&'static str, Printed>,
}

impl Reading {
    pub fn new(scope: Scope) -> Self {
        Self { scope, printed: BTreeMap::new() }
    }

    /// Takes the output of one run, which may have been cut short. A section replaces only a worse one.
    pub fn add(&mut self, output: &str) {
        let output = format!("\n{output}");
        let mut parts = output.split(HEADER).skip(1).peekable();
        while let Some(first) = parts.next() {
            let Some(section) = Section::named(name_and_text(first).0) else { continue };
            let mut state = state_of(first);
            let mut text = format!("{HEADER}{first}");
            for follower in section.followers() {
                let part = parts.next_if(|part| name_and_text(part).0 == follower.name());
                state = state.min(part.map_or(State::Unfinished, state_of));
                text.extend(part.into_iter().flat_map(|part| [HEADER, part]));
            }
            if state > self.state(section) {
                self.printed.insert(section.name(), Printed { state, text });
            }
        }
    }

    fn state(&self, section: Section) -> State {
        self.printed.get(section.name()).map_or(State::NotBegun, |printed| printed.state)
    }

    fn worse_than(&self, state: State) -> Vec<Section> {
        Section::to_ask_for(self.scope).filter(|section| self.state(*section) < state).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.printed.is_empty()
    }

    /// The sections that no run has reached.
    pub fn not_begun(&self) -> Vec<Section> {
        self.worse_than(State::Unfinished)
    }

    /// Those, and the sections that hung or were cut short.
    pub fn not_finished(&self) -> Vec<Section> {
        self.worse_than(State::Failed)
    }

    /// Those, and the sections in which a command failed.
    pub fn not_read(&self) -> Vec<Section> {
        self.worse_than(State::Read)
    }

    pub fn host(&self) -> Host {
        let printed = Section::to_ask_for(self.scope).filter_map(|section| self.printed.get(section.name()));
        Host::from_output(&printed.map(|printed| printed.text.as_str()).collect::<String>())
    }
}

fn state_of(part: &str) -> State {
    match name_and_text(part).1 {
        None => State::Unfinished,
        Some(text) if text.contains(FAILED) => State::Failed,
        Some(_) => State::Read,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(sections: &[(&str, &str)]) -> String {
        sections.iter().map(|(name, text)| format!("\n@@joinctl {name}\n{text}\n@@joinctl-end\n")).collect()
    }

    #[test]
    fn output_that_is_cut_anywhere_is_completed_by_the_sections_that_it_lacks() {
        let whole = [
            (Section::Basics, printed(&[("basics", "uid=0")])),
            (Section::Files, printed(&[("files", "==> /etc/hosts <==\n")])),
            (Section::Join, printed(&[("join", "source: first\n")])),
            (
                Section::KubeletUnit,
                printed(&[
                    ("kubelet_unit", ""),
                    ("kubelet_files", ""),
                    ("credentials", "path: /a"),
                    ("join", "source: second\n"),
                ]),
            ),
            (Section::Units, printed(&[("units", "Id=a")])),
        ];
        let output: String = whole.iter().map(|(_, text)| text.as_str()).collect();
        let expected = serde_json::json!(Host::from_output(&output));
        for cut in 0..=output.len() {
            let mut reading = Reading::new(Scope::Host);
            reading.add(&output[..cut]);
            let lacking = reading.not_finished();
            let rest = whole.iter().filter(|(section, _)| lacking.contains(section));
            reading.add(&rest.map(|(_, text)| text.as_str()).collect::<String>());
            assert_eq!(serde_json::json!(reading.host()), expected, "{:?}", &output[..cut]);
        }
    }

    #[test]
    fn a_section_is_replaced_only_by_a_better_one() {
        let failure = "@@joinctl-failed units systemctl failed with status 1\n";
        let mut reading = Reading::new(Scope::Host);
        reading.add(&printed(&[("lock", "held a"), ("units", failure), ("disks", "@@joinctl-slow\n")]));
        assert!(!reading.not_begun().contains(&Section::Disks) && reading.not_finished().contains(&Section::Disks));
        assert!(!reading.not_finished().contains(&Section::Units) && reading.not_read().contains(&Section::Units));
        assert_eq!(reading.host().section(Section::Units), None);

        reading.add(&printed(&[("lock", "free a"), ("units", "Id=a")]));
        reading.add("@@joinctl units\nId=");
        let host = reading.host();
        assert_eq!((host.lock(), host.section(Section::Units)), (("a", true), Some("Id=a")));
        assert!(host.failed.is_empty());
        assert_eq!(host.unfinished, ["disks"]);
    }
}
