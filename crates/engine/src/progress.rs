//! How an operation tells its caller what it is doing.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use joinctl_model::redact;

pub trait Progress: Send + Sync {
    /// The text may come from a host, with any control characters. This must not block.
    fn report(&self, event: Event<'_>);

    /// Whether `Update::Command` and `Update::Output` are wanted.
    fn is_verbose(&self) -> bool;
}

#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// Something to know that is about no one host.
    Notice(&'a str),
    BatchStarted {
        hosts: usize,
    },
    /// One more host of the batch is finished.
    BatchAdvanced {
        is_broken: bool,
    },
    BatchFinished,
    /// Tasks are numbered in the order in which they start.
    Host {
        task: u64,
        host: &'a str,
        update: Update<'a>,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Update<'a> {
    Started,
    /// What is being done now.
    Status(&'a str),
    /// What is being waited for. It is repeated often.
    Waiting(&'a str),
    /// Something that must stay on record.
    Notice(&'a str),
    Command(&'a str),
    Output(&'a str),
    Finished,
}

/// One task on one host. What a host may have printed is redacted here.
pub(crate) struct HostProgress {
    progress: Arc<dyn Progress>,
    task: u64,
    host: String,
}

impl HostProgress {
    pub fn start(progress: Arc<dyn Progress>, host: &str) -> Self {
        static NEXT_TASK: AtomicU64 = AtomicU64::new(0);
        let task = NEXT_TASK.fetch_add(1, Ordering::Relaxed);
        let started = Self { progress, task, host: host.to_owned() };
        started.report(Update::Started);
        started
    }

    fn report(&self, update: Update<'_>) {
        self.progress.report(Event::Host { task: self.task, host: &self.host, update });
    }

    pub fn status(&self, text: impl AsRef<str>) {
        self.report(Update::Status(text.as_ref()));
    }

    pub fn waiting(&self, text: impl AsRef<str>) {
        self.report(Update::Waiting(&redact::text(text.as_ref())));
    }

    pub fn notice(&self, text: impl AsRef<str>) {
        self.report(Update::Notice(text.as_ref()));
    }

    pub fn command(&self, text: &str) {
        if self.progress.is_verbose() {
            self.report(Update::Command(&redact::text(text)));
        }
    }

    pub fn output(&self, text: &str) {
        if self.progress.is_verbose() {
            self.report(Update::Output(&redact::text(text)));
        }
    }
}

impl Drop for HostProgress {
    fn drop(&mut self) {
        self.report(Update::Finished);
    }
}

/// For a caller that wants only the outcomes.
pub struct NoProgress;

impl Progress for NoProgress {
    fn report(&self, _: Event<'_>) {}

    fn is_verbose(&self) -> bool {
        false
    }
}
