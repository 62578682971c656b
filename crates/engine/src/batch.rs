//! Works on many hosts side by side. One slow host never holds up another.

use futures::future::{BoxFuture, FutureExt};
use futures::stream::{FuturesUnordered, StreamExt};
use joinctl_core::operation::Outcome;
use joinctl_model::report::{HostReport, Status};

use crate::progress::{Event, Progress};

pub trait HostResult: Send {
    fn is_broken(&self) -> bool;
}

impl HostResult for HostReport {
    fn is_broken(&self) -> bool {
        self.status == Status::Broken
    }
}

impl HostResult for Outcome {
    fn is_broken(&self) -> bool {
        self.report.is_broken()
    }
}

/// Reports the end also when the batch is dropped half way.
struct Running<'a>(&'a dyn Progress);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.report(Event::BatchFinished);
    }
}

/// The results are in the order of `items`. An item's future is made only when its turn comes.
pub fn run<'a, T: Sync, R: HostResult + 'a>(
    progress: &'a dyn Progress,
    items: &'a [T],
    parallel: usize,
    work: impl Fn(&'a T) -> BoxFuture<'a, R> + Send + 'a,
) -> BoxFuture<'a, Vec<R>> {
    Box::pin(async move {
        progress.report(Event::BatchStarted { hosts: items.len() });
        let _running = Running(progress);
        let mut waiting = items.iter().enumerate();
        let mut started = FuturesUnordered::new();
        let mut results = Vec::new();
        loop {
            while started.len() < parallel.max(1)
                && let Some((index, item)) = waiting.next()
            {
                started.push(work(item).map(move |result| (index, result)));
            }
            let Some((index, result)) = started.next().await else { break };
            progress.report(Event::BatchAdvanced { is_broken: result.is_broken() });
            results.push((index, result));
        }
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    })
}
