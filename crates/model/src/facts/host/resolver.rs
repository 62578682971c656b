//! The host's name servers and /etc/hosts.

use std::net::IpAddr;

use super::Host;
use crate::formats::config_file::settings;

#[derive(Clone, Copy)]
pub struct Resolver<'a> {
    pub(super) host: &'a Host,
}

impl<'a> Resolver<'a> {
    /// `None` when the file is missing.
    pub fn name_servers(self, resolv_conf: &str) -> Option<Vec<IpAddr>> {
        if let Some(of_peer) = self.host.basic(&format!("name_servers:{resolv_conf}")) {
            return Some(of_peer.split_whitespace().filter_map(|server| server.parse().ok()).collect());
        }
        let servers = settings(self.host.file(resolv_conf)?).filter_map(|line| line.strip_prefix("nameserver"));
        Some(servers.filter_map(|rest| rest.split_whitespace().next()?.parse().ok()).collect())
    }

    /// The lines of /etc/hosts that give `name` an address.
    pub fn hosts_lines(self, name: &str) -> Vec<(IpAddr, &'a str)> {
        let naming = settings(self.host.file("/etc/hosts").unwrap_or_default()).filter_map(|line| {
            let mut words = line.split('#').next()?.split_whitespace();
            let address = words.next()?.parse().ok()?;
            words.any(|word| word.eq_ignore_ascii_case(name)).then_some((address, line))
        });
        naming.collect()
    }
}
