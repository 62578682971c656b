//! The host's part in a return proxy, as a node or as an end of the tunnel.

use super::{Host, Section};
use crate::spec::Tunnel;
use crate::spec::tunnel::{NODE_FILE, NODE_TABLE};

#[derive(Clone, Copy)]
pub struct Tunnels<'a> {
    pub(super) host: &'a Host,
}

impl<'a> Tunnels<'a> {
    pub fn return_proxy(self) -> Option<Tunnel> {
        serde_json::from_str(self.host.file(NODE_FILE)?).ok()
    }

    pub fn has_return_rules(self) -> bool {
        self.host.text(Section::Tunnels).lines().any(|line| line.starts_with("table ") && line.ends_with(NODE_TABLE))
    }

    /// The state of the tunnel's unit, and the last of ssh's output.
    pub fn state(self, tunnel: &Tunnel) -> Option<(&'a str, &'a str)> {
        let line = self
            .host
            .text(Section::Tunnels)
            .lines()
            .find_map(|line| line.strip_prefix(&tunnel.unit())?.strip_prefix(".service "))?;
        Some(line.trim().split_once(' ').unwrap_or((line.trim(), "")))
    }
}
