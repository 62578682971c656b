//! The flags that the kubelet's unit would start it with.

use std::collections::BTreeMap;

use super::environment::{Environment, is_name, whole_variable, words};
use super::flags::{self, Flags};
use crate::formats::config_file::settings;

const MAX_WORDS: usize = 1000;

pub(super) type Files = BTreeMap<String, String>;

/// What `systemctl show` says of kubelet.service, its drop-ins included.
#[derive(Clone, Copy)]
pub(super) struct Launch<'a> {
    properties: &'a str,
    command: &'a str,
}

impl<'a> Launch<'a> {
    /// `None` for a unit that is missing or masked.
    pub fn of(properties: &'a str) -> Option<Self> {
        let line = properties.lines().find_map(|line| line.strip_prefix("ExecStart="))?;
        let (_, command) = line.split_once("argv[]=")?;
        Some(Self { properties, command: command.split(" ; ignore_errors=").next()? })
    }

    fn property(self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.properties.lines().filter_map(move |line| line.strip_prefix(name)?.strip_prefix('='))
    }

    /// Those that exist, in the order in which systemd reads them.
    pub fn environment_files(self, files: &Files) -> Vec<String> {
        let patterns = self.property("EnvironmentFiles").filter_map(|entry| entry.split(" (ignore_errors=").next());
        patterns.flat_map(|pattern| files.keys().filter(move |path| is_match(pattern, path))).cloned().collect()
    }

    /// The script that it starts the kubelet through.
    pub fn wrapper<'f>(self, files: &'f Files) -> Option<(&'a str, &'f str)> {
        let mut programs = self.command.split(' ').take(2);
        programs.find_map(|path| Some((path, files.get(path).filter(|text| text.starts_with("#!"))?.as_str())))
    }

    /// The variables that stand for whole flags on its command line.
    pub fn variables(self) -> impl Iterator<Item = &'a str> {
        self.command.split(' ').filter_map(whole_variable)
    }

    pub fn flags(self, files: &Files) -> Flags {
        let mut environment = Environment::default();
        for assignments in self.property("Environment") {
            environment.read_property(assignments);
        }
        for text in self.environment_files(files).iter().filter_map(|path| files.get(path)) {
            environment.read_file(text);
        }
        let given = self.command.split_whitespace().flat_map(|word| environment.expand(word));
        let given: Vec<String> = given.take(MAX_WORDS).collect();
        let wrapped = self.wrapper(files).and_then(|(_, script)| through_wrapper(script, &given, environment));
        flags::of_words(&wrapped.unwrap_or(given))
    }
}

/// The flags of an `EmbeddedKubelet`.
pub(super) fn embedded_flags(flags_file: &str, variables: &str, files: &Files) -> Option<Flags> {
    let mut environment = Environment::default();
    environment.read_property(variables);
    let lines = settings(files.get(flags_file)?);
    let words: Vec<String> = lines.flat_map(|line| words(&environment.substitute(line))).collect();
    Some(flags::of_words(&words))
}

fn is_match(pattern: &str, path: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => {
            path.strip_prefix(start).and_then(|rest| rest.strip_suffix(end)).is_some_and(|name| !name.contains('/'))
        }
        None => pattern == path,
    }
}

/// Follows a script's plain assignments to the last line that runs the kubelet. Nothing is executed.
fn through_wrapper(script: &str, given: &[String], mut environment: Environment) -> Option<Vec<String>> {
    let mut command = None;
    for line in script.replace("\\\n", " ").lines().take(MAX_WORDS) {
        let words = words(line);
        let start = words.iter().take_while(|word| ["export", "exec"].contains(&word.as_str())).count();
        match words.get(start..).unwrap_or_default() {
            [assignment] if assignment.contains('=') => {
                if let Some((name, value)) = assignment.split_once('=').filter(|(name, _)| is_name(name)) {
                    environment.set(name, &environment.substitute(value));
                }
            }
            [program, arguments @ ..] if environment.substitute(program).rsplit('/').next() == Some("kubelet") => {
                let expanded = arguments.iter().flat_map(|word| match word.as_str() {
                    "$@" | "${@}" | "$*" => given.to_vec(),
                    _ => environment.expand(word),
                });
                command = Some(expanded.take(MAX_WORDS).collect());
            }
            _ => {}
        }
    }
    command
}
