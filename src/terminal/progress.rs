//! The engine's progress on standard error. Many hosts on a terminal get one total, and the few that take longest.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use joinctl_engine::progress::{Event, Progress, Update};
use parking_lot::Mutex;

use super::Verbosity;
use super::output::{can_show_status, clear_status, say, show_status};

const MAX_ROWS: usize = 5;
const REDRAW_INTERVAL: Duration = Duration::from_millis(250);
/// Without a terminal, what a wait is for is printed this often: when it has changed, and when it has not.
const NEW_WAIT_INTERVAL: Duration = Duration::from_secs(2);
const SAME_WAIT_INTERVAL: Duration = Duration::from_secs(30);

struct Line {
    text: String,
    since: Instant,
}

#[derive(Default)]
struct Board {
    total: usize,
    finished: usize,
    failed: usize,
    /// By task, which is the order in which they began.
    running: BTreeMap<u64, Line>,
}

impl Board {
    fn lines(&self) -> Vec<String> {
        let Self { total, finished, failed, running } = self;
        let summary = format!("{finished} of {total} hosts done, {failed} failed, {} in progress", running.len());
        let rows = running
            .values()
            .take(MAX_ROWS)
            .map(|row| format!("  {:>4} s  {}", row.since.elapsed().as_secs(), row.text));
        [summary].into_iter().chain(rows).collect()
    }
}

pub struct TerminalProgress {
    verbosity: Verbosity,
    can_show_status: bool,
    board: Arc<Mutex<Option<Board>>>,
    last_waits: Mutex<HashMap<u64, Line>>,
}

impl TerminalProgress {
    pub fn new(verbosity: Verbosity) -> Self {
        Self { verbosity, can_show_status: can_show_status(), board: Arc::default(), last_waits: Mutex::default() }
    }

    /// Returns whether there is a board to show it.
    fn set_row(&self, task: u64, text: &str) -> bool {
        let mut board = self.board.lock();
        let Some(board) = board.as_mut() else { return false };
        let row = board.running.entry(task).or_insert_with(|| Line { text: String::new(), since: Instant::now() });
        text.clone_into(&mut row.text);
        true
    }

    /// A terminal shows it in place. A log gets a line when it changes, and not too often.
    fn show_wait(&self, task: u64, text: String) {
        if self.set_row(task, &text) {
            return;
        }
        if self.can_show_status {
            return show_status(&[text]);
        }
        let mut last_waits = self.last_waits.lock();
        let is_due =
            |last: &Line| last.since.elapsed() > if last.text == text { SAME_WAIT_INTERVAL } else { NEW_WAIT_INTERVAL };
        if last_waits.get(&task).is_none_or(is_due) {
            say(&text);
            last_waits.insert(task, Line { text, since: Instant::now() });
        }
    }

    fn update_host(&self, task: u64, host: &str, update: Update<'_>) {
        match update {
            Update::Started => drop(self.set_row(task, &format!("{host}: collecting facts"))),
            Update::Status(text) => {
                let line = format!("{host}: {text}");
                if !self.set_row(task, &line) || self.is_verbose() {
                    say(line);
                }
            }
            Update::Waiting(text) => self.show_wait(task, format!("{host}: {}", text.replace('\n', " "))),
            Update::Notice(text) => say(format!("{host}: {text}")),
            Update::Command(text) => text.lines().for_each(|line| say(format!("{host}:   $ {line}"))),
            Update::Output(text) => text.lines().for_each(|line| say(format!("{host}:   | {line}"))),
            Update::Finished => {
                self.last_waits.lock().remove(&task);
                if let Some(board) = self.board.lock().as_mut() {
                    board.running.remove(&task);
                }
            }
        }
    }
}

impl Progress for TerminalProgress {
    fn report(&self, event: Event<'_>) {
        match event {
            Event::Notice(text) => say(text),
            Event::BatchStarted { hosts } if hosts > 1 && self.can_show_status => {
                *self.board.lock() = Some(Board { total: hosts, ..Board::default() });
                tokio::spawn(redraw(Arc::downgrade(&self.board)));
            }
            Event::BatchStarted { .. } => {}
            Event::BatchAdvanced { is_broken } => {
                if let Some(board) = self.board.lock().as_mut() {
                    board.finished += 1;
                    board.failed += usize::from(is_broken);
                }
            }
            Event::BatchFinished => {
                if self.board.lock().take().is_some() {
                    clear_status();
                }
            }
            Event::Host { task, host, update } => self.update_host(task, host, update),
        }
    }

    fn is_verbose(&self) -> bool {
        self.verbosity == Verbosity::Verbose
    }
}

async fn redraw(board: Weak<Mutex<Option<Board>>>) {
    while let Some(board) = board.upgrade() {
        // Drawn under the lock, so that nothing is drawn once the board is closed.
        match board.lock().as_ref() {
            Some(board) => show_status(&board.lines()),
            None => return,
        }
        tokio::time::sleep(REDRAW_INTERVAL).await;
    }
}
