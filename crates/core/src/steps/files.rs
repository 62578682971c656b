//! Commands that write files. An edit holds only what changes: the rest may be secret, and stays on the host.

use std::collections::{HashMap, HashSet};

use joinctl_model::shell::{call, quote};
use sha2::{Digest, Sha256};
use similar::{Algorithm, DiffTag, capture_diff_slices};

const BOM: char = '\u{feff}';

/// A command that turns the file from `old` into `new`, and fails if it holds anything else by then. `old` is `None`
/// for a file that is not known to exist. Lines that stay keep their line endings.
pub fn edit(path: &str, old: Option<&str>, new: &str) -> String {
    let Some(old) = old else { return call("put_new", [path, new.trim_end_matches('\n')]) };
    let edit = Edit::between(old, new);
    if edit.changes.is_empty() {
        return String::new();
    }
    let changes = quote(&edit.changes.join("\n"));
    format!("edit {} {} {} \\\n{changes}\n", quote(path), checksum(old), checksum(&edit.result))
}

fn checksum(text: &str) -> String {
    Sha256::digest(text).iter().take(6).map(|byte| format!("{byte:02x}")).collect()
}

#[derive(Default)]
struct Edit {
    /// In the form that `edit` in files.sh reads.
    changes: Vec<String>,
    result: String,
}

impl Edit {
    fn between(old: &str, new: &str) -> Self {
        let whole: Vec<&str> = old.split_terminator('\n').collect();
        let old: Vec<&str> = whole.iter().map(|line| line.trim_end_matches('\r')).collect();
        let new: Vec<&str> = new.split_terminator('\n').map(|line| line.trim_end_matches('\r')).collect();
        let diff = capture_diff_slices(Algorithm::Myers, &identities(&old), &identities(&new));
        let differing = || diff.iter().filter(|part| part.tag() != DiffTag::Equal);
        let deleted: HashMap<&str, usize> =
            differing().flat_map(|part| part.old_range()).map(|at| (old[at], at)).collect();
        let added: HashSet<&str> = differing().flat_map(|part| part.new_range()).map(|at| new[at]).collect();
        let mut edit = Self::default();
        // Counted here, since the diff leaves the old position of an insertion unspecified.
        let mut next = 0;
        for part in &diff {
            if part.tag() == DiffTag::Equal {
                for (at, line) in part.old_range().zip(&new[part.new_range()]) {
                    edit.changes.extend(changes_within(at + 1, old[at], line));
                    edit.result += &format!("{line}{}\n", &whole[at][old[at].len()..]);
                }
                next += part.old_range().len();
                continue;
            }
            for at in part.old_range() {
                edit.changes.push(format!("{} -{}", at + 1, if added.contains(old[at]) { "" } else { old[at] }));
            }
            for line in &new[part.new_range()] {
                let moved = deleted.get(line);
                let change = moved.map_or_else(|| format!("+{line}"), |from| format!("={}", from + 1));
                edit.changes.push(format!("{} {change}", next + 1));
                edit.result += &format!("{}\n", moved.map_or(*line, |from| whole[*from]));
            }
            next += part.old_range().len();
        }
        edit
    }
}

/// What makes a line the same line. It may be commented out, and one of several settings on it may change.
fn identities<'a>(lines: &[&'a str]) -> Vec<&'a str> {
    let identity = |line: &&'a str| {
        let line = line.trim_start_matches(BOM).trim_start_matches("# ");
        let has_several = line.matches('=').count() + line.matches("--").count() > 1;
        line.split_once('=').filter(|_| has_several).map_or(line, |(name, _)| name)
    };
    lines.iter().map(identity).collect()
}

fn changes_within(number: usize, old: &str, new: &str) -> Vec<String> {
    let old = words(old);
    let new = words(new);
    let mut changes = Vec::new();
    let mut column = 1;
    for part in capture_diff_slices(Algorithm::Myers, &old, &new) {
        let deleted = old[part.old_range()].concat();
        let added = new[part.new_range()].concat();
        if part.tag() != DiffTag::Equal {
            let sides = [('-', &deleted), ('+', &added)].into_iter().filter(|(_, text)| !text.is_empty());
            changes.extend(sides.map(|(sign, text)| format!("{number}:{column} {sign}{text}")));
        }
        column += deleted.len();
    }
    changes
}

/// Its words, and each space or quote between them.
fn words(line: &str) -> Vec<&str> {
    let mut words = Vec::new();
    let mut start = 0;
    for (at, mark) in line.match_indices([' ', '\t', '"', '\'', BOM]) {
        words.extend([&line[start..at], mark].into_iter().filter(|word| !word.is_empty()));
        start = at + mark.len();
    }
    if start < line.len() {
        words.push(&line[start..]);
    }
    words
}

/// A command that gives `path` this content. Only for a file that is wholly joinctl's: any other takes an [`edit`].
pub fn put(path: &str, content: &str) -> String {
    call("put", [path, content.trim_end_matches('\n')])
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;

    /// Runs the command on a file that holds `held`. Gives whether it succeeded, and what the file holds then.
    fn run(command: &str, held: &str) -> (bool, String) {
        let script = format!(
            "{}backup() {{ :; }}\nscratch=$(mktemp -d)\ncd \"$scratch\"\nprintf %s {} >file\n(\nset -e\n:\n{command}) >&2\n\
             status=$?\ncat file\nrm -r \"$scratch\"\nexit $status",
            include_str!("files.sh"),
            quote(held)
        );
        let output = Command::new("sh").args(["-c", &script]).output().unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap())
    }

    #[test]
    fn only_what_changes_is_in_the_command() {
        for (old, new, shown) in [
            ("a = 'SECRET'\nb = 1\nc = 'SECRET'\n", "a = 'SECRET'\nb = 2\nc = 'SECRET'\n", "2 -b = 1\n2 +b = 2"),
            (
                "A=\"--h=SECRET --ip=1 --k SECRET\"\n",
                "A=\"--h=SECRET --ip=2 --k SECRET\"\n",
                "1:15 ---ip=1\n1:15 +--ip=2",
            ),
            ("A=\"--h=SECRET --i=1\"\n", "A=\"--n=1 --h=SECRET --i=2\"\n", "+--n=1"),
            ("t = { h = 'SECRET' }\n", "v = 2\nt = { h = 'SECRET', c = 1 }\n", "+v = 2"),
            ("deb https://SECRET@h /\n", "# deb https://SECRET@h /\ndeb x\n", "1:1 +# \n2 +deb x"),
            ("\u{feff}a = 'SECRET'\n", "a = 'SECRET'\n", "1:1 -\u{feff}"),
            ("a.b = 1\nc = 'SECRET'\na.d = 'SECRET'\n", "a.b = 1\na.d = 'SECRET'\nc = 'SECRET'\n", " ="),
        ] {
            let command = edit("file", Some(old), new);
            assert!(command.contains(shown) && !command.contains("SECRET"), "{command}");
            assert_eq!(run(&command, old), (true, new.to_owned()), "{command}");
        }
    }

    #[test]
    fn lines_that_stay_keep_their_endings() {
        let command = edit("file", Some("a = 'SECRET'\r\nb = 1"), "a = 'SECRET'\nb = 1\nc = 1\n");
        assert!(command.ends_with("\n'3 +c = 1'\n"), "{command}");
        assert_eq!(run(&command, "a = 'SECRET'\r\nb = 1"), (true, "a = 'SECRET'\r\nb = 1\nc = 1\n".to_owned()));
    }

    #[test]
    fn a_file_that_is_not_as_it_was_read_is_left_alone() {
        for old in [Some("a\n"), None] {
            assert_eq!(run(&edit("file", old, "b\n"), "a\nmine\n"), (false, "a\nmine\n".to_owned()));
            assert_eq!(run(&edit("file", old, "b\n"), "b\n"), (true, "b\n".to_owned()));
        }
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 64, ..crate::seeded() })]

        #[test]
        fn any_edit_gives_the_new_text(old in "((# )?(a=|b=)?[ é'\\\\=1-]{0,4}\n){0,6}", new in "((# )?(a=|b=)?[ é'\\\\=1-]{0,4}\n){0,6}") {
            prop_assert_eq!(run(&edit("file", Some(&old), &new), &old), (true, new));
        }
    }
}
