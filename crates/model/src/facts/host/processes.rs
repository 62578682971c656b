//! The processes that the script lists.

use super::{Host, Section};

#[derive(Clone, Debug)]
pub struct Process<'a> {
    pub pid: u32,
    pub age: i64,
    pub command: &'a str,
}

impl Host {
    fn processes(&self) -> impl Iterator<Item = Process<'_>> {
        self.text(Section::Processes).lines().filter_map(|line| {
            let mut parts = line.splitn(3, ' ');
            Some(Process { pid: parts.next()?.parse().ok()?, age: parts.next()?.parse().ok()?, command: parts.next()? })
        })
    }

    pub(super) fn process(&self, program: &str) -> impl Iterator<Item = Process<'_>> {
        self.processes().filter(move |process| {
            process.command.split(' ').next().and_then(|path| path.rsplit('/').next()) == Some(program)
        })
    }
}
