//! Learns a server's MaxSessions from its refusals, and queues for the sessions.

use std::sync::Arc;

use tokio::sync::watch;

#[derive(Default)]
struct State {
    /// Sessions that are open or being opened.
    taken: usize,
    open: usize,
    /// The most that were ever open at once. After a refusal, that is the limit.
    peak: usize,
    refused: bool,
    /// Sessions that carry another SSH connection, and so will not end soon.
    tunnels: usize,
}

impl State {
    fn limit(&self) -> usize {
        if self.refused { self.peak.max(1) } else { usize::MAX }
    }
}

#[derive(Default)]
pub struct SessionSlots {
    state: watch::Sender<State>,
    /// A fair lock, so that the queue is first come, first served.
    queue: tokio::sync::Mutex<()>,
}

impl SessionSlots {
    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        let _ = self.state.subscribe().wait_for(condition).await;
    }

    pub async fn take(self: &Arc<Self>) -> Slot {
        let _head = self.queue.lock().await;
        self.until(|state| state.taken < state.limit()).await;
        self.state.send_modify(|state| state.taken += 1);
        Slot { slots: self.clone(), open: false }
    }

    pub fn note_refusal(&self) {
        self.state.send_modify(|state| state.refused = true);
    }

    pub fn ever_opened(&self) -> bool {
        self.state.borrow().peak > 0
    }

    pub fn is_limited(&self) -> bool {
        self.state.borrow().refused
    }

    pub async fn wait_until_limited(&self) {
        self.until(|state| state.refused).await;
    }

    /// Resolves once tunnels hold every session.
    pub async fn wait_until_full(&self) {
        self.until(|state| state.tunnels >= state.limit()).await;
    }

    pub fn count_forward(self: &Arc<Self>) -> ForwardGuard {
        self.state.send_modify(|state| state.tunnels += 1);
        ForwardGuard(self.clone())
    }
}

pub struct Slot {
    slots: Arc<SessionSlots>,
    open: bool,
}

impl Slot {
    pub fn opened(&mut self) {
        self.open = true;
        self.slots.state.send_modify(|state| {
            state.open += 1;
            state.peak = state.peak.max(state.open);
        });
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.slots.state.send_modify(|state| {
            state.taken -= 1;
            state.open -= usize::from(self.open);
        });
    }
}

pub struct ForwardGuard(Arc<SessionSlots>);

impl Drop for ForwardGuard {
    fn drop(&mut self) {
        self.0.state.send_modify(|state| state.tunnels -= 1);
    }
}
