//! The machines that a command works on, named one by one or by an inventory, each in a pipeline of its own.

mod local;
pub mod vault;

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use futures::stream::{self, StreamExt};
use joinctl_core::cloud::is_off_limits;
use joinctl_core::facts::Listed;
use joinctl_core::facts::machine::Lineage;
use joinctl_core::plan::request::{self, NodeIp, Request, Role};
use joinctl_core::report::{HostReport, Status};
use joinctl_inventory::Host;
use joinctl_reach::{Detour, Target};

use crate::terminal::{self, board::Board};

pub const USUAL_PARALLEL: usize = 16;
const GIVE_PASSWORD: &str = "Give the password with --vault-password-file or ANSIBLE_VAULT_PASSWORD_FILE";

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Reads,
    Changes,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Many hosts")]
#[group(skip)]
pub struct Args {
    /// A list of hosts, an Ansible inventory, or the output of `ansible-inventory --list`; may be repeated
    #[arg(short, long, value_name = "FILE", allow_hyphen_values = true)]
    pub inventory: Vec<PathBuf>,
    /// Only these of the inventory's hosts, as an Ansible pattern
    #[arg(short, long, value_name = "PATTERN", requires = "inventory", conflicts_with = "hosts")]
    pub limit: Option<String>,
    /// How many hosts to work on at a time [default: 16; for remove, 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub parallel: Option<u16>,
    #[command(flatten)]
    pub vault: vault::Args,
}

#[derive(Clone)]
pub struct Machine {
    pub name: String,
    pub target: Target,
    pub detour: Detour,
    pub entry: Option<Host>,
    /// Another address to try, when `target` cannot be dialled.
    pub fallback: Option<String>,
    /// Why no login is to be tried.
    pub is_left_alone: Option<&'static str>,
    pub lineage: Option<Arc<Lineage>>,
    /// Why its inventory entry cannot be relied on for a visit that the user did not ask for.
    pub peer_obstacle: Option<String>,
}

pub struct Fleet {
    pub chosen: Vec<Machine>,
    /// The whole inventory.
    pub known: Vec<Machine>,
    pub parallel: usize,
}

impl From<Target> for Machine {
    fn from(target: Target) -> Self {
        Self {
            name: target.host.clone(),
            target,
            detour: Detour::default(),
            entry: None,
            fallback: None,
            is_left_alone: None,
            lineage: None,
            peer_obstacle: None,
        }
    }
}

impl Machine {
    pub fn named(host: String) -> Self {
        Target { user: None, host, port: None }.into()
    }

    /// One that is known by a name of its own, and dialled at the first of `addresses` that answers.
    pub fn at(name: &str, user: Option<String>, addresses: &[IpAddr]) -> Self {
        let is_dialable =
            |address: &&IpAddr| !is_off_limits(**address) && !address.is_loopback() && !address.is_unspecified();
        let mut addresses = addresses.iter().filter(is_dialable).map(ToString::to_string);
        let (first, fallback) = (addresses.next(), addresses.next());
        let is_left_alone = first.is_none().then_some("it has no address");
        let target = Target { user, host: first.unwrap_or_else(|| name.to_owned()), port: None };
        Self { name: name.to_owned(), fallback, is_left_alone, ..target.into() }
    }

    fn from_entry(entry: &Host, effect: Effect) -> Self {
        let login = check_login(entry);
        let is_left_alone = match login {
            Err(_) => Some("the inventory's settings for it have a fault"),
            Ok(()) => entry.is_route_encrypted.then_some("the way to it is encrypted with Ansible Vault"),
        };
        let fit = login.and_then(|()| if effect == Effect::Changes { check_for_change(entry) } else { Ok(()) });
        let obstacle = fit.err().map(|error| format!("{error:#}")).or_else(|| local::contradiction(entry));
        Self {
            name: entry.name.clone(),
            detour: Detour { jump: entry.jump.clone(), keys: entry.keys.clone(), ..Detour::default() },
            entry: Some(entry.clone()),
            is_left_alone,
            peer_obstacle: obstacle.or(is_left_alone.map(str::to_owned)),
            ..target_of(entry).into()
        }
    }

    /// Whether the inventory says that joinctl runs on it.
    pub fn is_local(&self) -> bool {
        self.entry.as_ref().is_some_and(|entry| entry.is_local)
    }

    /// `flags`, with what the inventory says where they are silent. As in Kubespray, a host's name there is its Node's.
    pub fn request(&self, flags: &Request, role: Option<Role>) -> anyhow::Result<Request> {
        let mut request = Request { role: role.unwrap_or_default(), ..flags.clone() };
        let Some(entry) = self.entry.as_ref().filter(|entry| !entry.is_listed_plainly) else { return Ok(request) };
        ensure!(
            !(entry.is_local && flags.egress.offline),
            "{} is this machine, so --offline has no other to fetch on",
            entry.name
        );
        let fault = |what: &str, rule: String| anyhow!("{}: {what} of {}: {rule}", entry.origin, entry.name);
        for (key, value) in entry.labels.iter().filter(|(key, _)| flags.labels.iter().all(|(given, _)| given != key)) {
            request.labels.push(request::label(&format!("{key}={value}")).map_err(|rule| fault("node_labels", rule))?);
        }
        for text in &entry.taints {
            let taint = request::taint(text).map_err(|rule| fault("node_taints", rule))?;
            let is_new = request.taints.iter().all(|given| (&given.key, &given.effect) != (&taint.key, &taint.effect));
            request.taints.extend(is_new.then_some(taint));
        }
        if request.node_name.is_none() && entry.name.parse::<IpAddr>().is_err() {
            request.node_name = request::node_name(&entry.name).ok();
        }
        request.node_ip = request.node_ip.or(entry.ip.map(NodeIp::Address));
        if role.is_none() && entry.is_control_plane {
            request.role = if entry.is_node { Role::Both } else { Role::ControlPlane };
        }
        Ok(request)
    }
}

impl Args {
    /// For a command that changes something. With an inventory, `named` picks from it.
    pub fn read(&self, named: &[Target]) -> anyhow::Result<Fleet> {
        self.read_for(named, Effect::Changes)
    }

    /// For a command that changes nothing, and so can go on without a vault password.
    pub fn read_only(&self, named: &[Target]) -> anyhow::Result<Fleet> {
        self.read_for(named, Effect::Reads)
    }

    /// A host that is named twice is taken once.
    fn read_for(&self, named: &[Target], effect: Effect) -> anyhow::Result<Fleet> {
        let parallel = self.parallel.map_or(USUAL_PARALLEL, usize::from);
        if self.inventory.is_empty() {
            let mut seen = HashSet::new();
            let chosen = named.iter().filter(|target| seen.insert(*target)).cloned().map(Machine::from).collect();
            return Ok(Fleet { chosen, known: Vec::new(), parallel });
        }
        let inventory = joinctl_inventory::read(&self.inventory, self.vault.vault()?)?;
        let names = Some(named.iter().map(|target| target.host.as_str()).collect::<Vec<_>>().join(","))
            .filter(|list| !list.is_empty());
        ensure!(
            named.iter().all(|target| target.user.is_none() && target.port.is_none()),
            "with an inventory, a HOST is a name in it, without user or port"
        );
        let chosen = match self.limit.as_ref().or(names.as_ref()) {
            Some(pattern) => inventory.limit(pattern)?,
            None => {
                inventory.hosts.iter().filter(|host| host.is_node || host.is_control_plane || host.is_etcd).collect()
            }
        };
        ensure!(!chosen.is_empty(), "the inventory has no host in kube_node, kube_control_plane or etcd");
        check(&chosen, effect)?;
        Ok(Fleet {
            chosen: chosen.into_iter().map(|entry| Machine::from_entry(entry, effect)).collect(),
            known: inventory.hosts.iter().map(|entry| Machine::from_entry(entry, effect)).collect(),
            parallel,
        })
    }
}

fn target_of(entry: &Host) -> Target {
    Target {
        user: entry.user.clone(),
        host: entry.address.clone().unwrap_or_else(|| entry.name.clone()),
        port: entry.port,
    }
}

fn check_login(entry: &Host) -> anyhow::Result<()> {
    if let Some(fault) = &entry.login_fault {
        return Err(fault.clone().into());
    }
    target_of(entry).to_string().parse::<Target>().with_context(|| entry.origin.clone()).map(drop)
}

fn check_for_change(entry: &Host) -> anyhow::Result<()> {
    ensure!(
        entry.unread.is_empty(),
        "cannot read what Ansible Vault has encrypted, which could change the settings of {}: {}. {GIVE_PASSWORD}",
        entry.name,
        entry.unread.join(", ")
    );
    local::contradiction(entry).map_or(Ok(()), |why| Err(anyhow!(why)))
}

/// Only the hosts that the command works on can stop it.
fn check(chosen: &[&Host], effect: Effect) -> anyhow::Result<()> {
    for entry in chosen {
        check_login(entry)?;
        if let Some(fault) = &entry.node_fault {
            return Err(fault.clone().into());
        }
    }
    if effect == Effect::Changes {
        let mut local = chosen.iter().filter(|entry| entry.is_local);
        if let (Some(one), Some(other)) = (local.next(), local.next()) {
            bail!(
                "{} and {} both have ansible_connection=local. Name the one that is this machine",
                one.name,
                other.name
            );
        }
        return chosen.iter().try_for_each(|entry| check_for_change(entry));
    }
    for unread in chosen.iter().flat_map(|entry| &entry.unread).collect::<BTreeSet<_>>() {
        terminal::say(format!("Going on without {unread}, which is encrypted with Ansible Vault. {GIVE_PASSWORD}."));
    }
    chosen.iter().filter_map(|entry| local::contradiction(entry)).for_each(terminal::say);
    Ok(())
}

impl Fleet {
    pub fn listed(&self) -> Vec<Listed> {
        let entries = self.known.iter().filter_map(|machine| machine.entry.as_ref());
        let listed = entries.filter(|entry| entry.is_etcd || entry.is_control_plane).map(|entry| Listed {
            name: entry.name.clone(),
            address: entry.ip,
            is_etcd: entry.is_etcd,
            is_control_plane: entry.is_control_plane,
        });
        listed.collect()
    }

    /// Leaves out the machines that run only etcd, or that are in no Kubernetes group.
    pub fn keep_nodes(&mut self) -> anyhow::Result<()> {
        self.chosen.retain(|machine| {
            let is_node = machine.entry.as_ref().is_none_or(|entry| entry.is_node || entry.is_control_plane);
            if !is_node {
                terminal::say(format!(
                    "{}: left out, since it is in neither kube_node nor kube_control_plane",
                    machine.name
                ));
            }
            is_node
        });
        ensure!(!self.chosen.is_empty(), "none of these hosts is to be a node");
        Ok(())
    }
}

/// Each item has its own pipeline, and the reports come in the order given.
pub async fn each<T>(items: &[T], parallel: usize, work: impl AsyncFn(&T) -> HostReport) -> Vec<HostReport> {
    let board = Board::open(items.len());
    let pipelines = items.iter().enumerate().map(async |(index, item)| {
        let report = Box::pin(work(item)).await;
        board.finish(report.status == Status::Broken);
        (index, report)
    });
    let mut reports: Vec<_> = stream::iter(pipelines).buffer_unordered(parallel).collect().await;
    reports.sort_by_key(|(index, _)| *index);
    reports.into_iter().map(|(_, report)| report).collect()
}
