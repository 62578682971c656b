//! The hops that lead to a target.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures::future::try_join_all;
use tokio::sync::{OnceCell, Semaphore};

use super::settings::{self, HostSettings, ProxySettings};
use super::{HostOverrides, SshOptions, tokens};
use crate::Target;
use crate::util::lock;

const MAX_CONFIG_READERS: usize = 8;
/// Tokens in ProxyJump can make a loop that never repeats a name.
const MAX_NESTING: usize = 64;

type Cached = Arc<OnceCell<Arc<HostSettings>>>;

pub struct Router {
    options: SshOptions,
    cache: Mutex<HashMap<(Target, ProxySettings), Cached>>,
    readers: Semaphore,
}

impl Router {
    pub fn new(options: SshOptions) -> Self {
        Self { options, cache: Mutex::default(), readers: Semaphore::new(MAX_CONFIG_READERS) }
    }

    /// The target with the user and port of the flags, where it has none.
    pub fn with_flags(&self, target: &Target) -> Target {
        let user = target.user.clone().or_else(|| self.options.user.clone());
        Target { user, host: target.host.clone(), port: target.port.or(self.options.port) }
    }

    pub async fn settings(&self, target: &Target, proxy: ProxySettings) -> Result<Arc<HostSettings>, String> {
        let cell = lock(&self.cache).entry((target.clone(), proxy)).or_default().clone();
        let read = || async {
            let _permit = self.readers.acquire().await;
            settings::read("ssh", self.options.config_file.as_deref(), target, proxy).await.map(Arc::new)
        };
        cell.get_or_try_init(read).await.cloned()
    }

    /// The jump hosts in order, and the target. As in OpenSSH, only the first host of a list goes by its own proxy.
    pub async fn route(
        &self,
        target: &Target,
        overrides: &HostOverrides,
    ) -> Result<(Vec<Arc<HostSettings>>, Arc<HostSettings>), String> {
        let given = overrides.jump.as_ref().or(self.options.jump.as_ref());
        let proxy = if given.is_some() { ProxySettings::Ignored } else { ProxySettings::FromConfig };
        let destination = self.settings(&self.with_flags(target), proxy).await?;
        let own_jumps = |hop: &HostSettings| hop.proxy_jump.as_ref().map(|list| tokens::expand(list, hop));
        let mut next = given.cloned().or_else(|| own_jumps(&destination));
        let mut jumps: Vec<Arc<HostSettings>> = Vec::new();
        let mut first_hops: Vec<Target> = Vec::new();
        while let Some(list) = next.take().filter(|list| !list.eq_ignore_ascii_case("none")) {
            let hosts = parse_list(&list)?;
            if hosts.first().is_some_and(|first| first_hops.contains(first)) || first_hops.len() >= MAX_NESTING {
                let names: Vec<_> = first_hops.iter().chain(hosts.first()).take(8).map(Target::to_string).collect();
                return Err(format!("the ProxyJump settings form a loop: {}", names.join(", ")));
            }
            first_hops.extend(hosts.first().cloned());
            let reads = hosts.iter().enumerate().map(|(index, host)| {
                let proxy = if index == 0 { ProxySettings::FromConfig } else { ProxySettings::Ignored };
                self.settings(host, proxy)
            });
            let found = try_join_all(reads).await?;
            next = found.first().and_then(|first| own_jumps(first));
            jumps.splice(..0, found);
        }
        let with_keys = |hop: Arc<HostSettings>| {
            if overrides.keys.is_empty() && overrides.in_memory_key.is_none() {
                hop
            } else {
                Arc::new(HostSettings {
                    given_keys: overrides.keys.clone(),
                    in_memory_key: overrides.in_memory_key.clone(),
                    ..(*hop).clone()
                })
            }
        };
        let destination = match overrides.console_keys.is_empty() {
            true => destination,
            false => Arc::new(HostSettings { console_keys: overrides.console_keys.clone(), ..(*destination).clone() }),
        };
        if overrides.socket.is_some() {
            return Ok((
                Vec::new(),
                with_keys(Arc::new(HostSettings { given_socket: overrides.socket, ..(*destination).clone() })),
            ));
        }
        Ok((jumps.into_iter().map(with_keys).collect(), with_keys(destination)))
    }
}

fn parse_list(list: &str) -> Result<Vec<Target>, String> {
    list.split(',')
        .map(|host| host.trim().parse().map_err(|error| format!("a jump host is not valid: {error}")))
        .collect()
}
