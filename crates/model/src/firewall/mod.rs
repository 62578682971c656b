//! Says whether a host's own firewall stops a packet, and quotes the rule.
//!
//! nftables and iptables rules are read into one model, which is walked as the kernel would walk it. Where a match
//! cannot be decided (an ipset, a rate limit, an unknown interface) both branches are followed, and the verdict is
//! sure only when they agree.

mod allow;
mod iptables;
mod logic;
mod manager;
mod model;
mod nft;
mod packet;
mod port;
mod symbols;
mod traversal;
mod view;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

pub use self::manager::Manager;
use self::model::{Backend, ChainRule, Family, Table};
use self::nft::Listing;
pub use self::packet::{Direction, Packet, Protocol, Traffic};
pub use self::port::Port;
use self::traversal::Traversal;
use self::view::PacketState;
pub use ipnet::IpNet;

/// A longer dump is not read, so no packet is then sure to pass.
pub const MAX_DUMP_BYTES: usize = 64 << 20;

/// What the host printed. Any may be empty: a host can lack nft or iptables.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dumps<'a> {
    /// `nft -j list ruleset`
    pub nft_json: &'a str,
    /// `nft -a list ruleset`, to quote a rule by its handle.
    pub nft_text: &'a str,
    /// `iptables-nft-save`
    pub iptables_nft: &'a str,
    /// `ip6tables-nft-save`
    pub ip6tables_nft: &'a str,
    /// `iptables-legacy-save`
    pub iptables_legacy: &'a str,
    /// `ip6tables-legacy-save`
    pub ip6tables_legacy: &'a str,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Passes,
    Stopped(Stop),
    /// This rule may stop the packet, depending on something that the dumps do not show.
    Unsure(Stop),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stop {
    pub quote: String,
    /// The rule rejects the packet, so the sender gets an error instead of a timeout.
    pub rejects: bool,
    pub manager: Manager,
    /// The shell command that lets just this traffic past this rule; another table may still stop it.
    /// None if the change would not last, as in the chains that Kubernetes rewrites.
    pub allow: Option<String>,
    location: Option<Box<allow::DropLocation>>,
}

impl Stop {
    /// Like `allow`, for other traffic that goes the same way. None too for traffic of the other address family,
    /// and for traffic so wide that allowing it would switch the firewall off.
    pub fn allow_for(&self, traffic: &Traffic) -> Option<String> {
        allow::command(self.location.as_ref()?, &self.manager, traffic)
    }

    /// Stands for rules that could not be read or followed.
    fn unread(quote: String, manager: Manager) -> Self {
        Self { quote, rejects: false, manager, allow: None, location: None }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Firewall {
    tables: Vec<Table>,
    /// The parts of the dumps that could not be read, with the packets that they concern.
    gaps: Vec<(Family, Stop)>,
}

impl Firewall {
    pub fn parse(dumps: &Dumps) -> Self {
        let mut firewall = Self::default();
        let listing = Listing::parse(trim_dump(dumps.nft_text).unwrap_or_default());
        let json = trim_dump(dumps.nft_json);
        let native = json.and_then(|json| nft::parse(json, &listing));
        let json_is_unread = native.is_none();
        firewall.tables = native.unwrap_or_default();

        for (text, backend, family) in [
            (dumps.iptables_nft, Backend::IptablesNft, Family::Ip),
            (dumps.ip6tables_nft, Backend::IptablesNft, Family::Ip6),
            (dumps.iptables_legacy, Backend::IptablesLegacy, Family::Ip),
            (dumps.ip6tables_legacy, Backend::IptablesLegacy, Family::Ip6),
        ] {
            let saved = trim_dump(text)
                .map_or_else(iptables::SavedTables::unread, |text| iptables::parse(text, backend, family));
            if !saved.is_complete && (backend == Backend::IptablesLegacy || json_is_unread) {
                let quote = format!("{}: some of its rules could not be read", backend.program(family));
                firewall.gaps.push((family, Stop::unread(quote, Manager::Iptables)));
            }
            for table in saved.tables {
                firewall.add_iptables_table(table);
            }
        }

        let is_read = |(family, name): (Family, &str)| {
            firewall.tables.iter().any(|table| table.is_in_nftables() && table.family == family && table.name == name)
        };
        if json_is_unread && (json != Some("") || !listing.hooked_tables().all(is_read)) {
            let quote = "nft: its rules could not be read as JSON".to_owned();
            firewall.gaps.push((Family::Inet, Stop::unread(quote, Manager::Nftables)));
        }
        firewall
    }

    /// Notes that a program failed to list its rules, so that no packet is sure to pass.
    pub fn with_unread(mut self, program: &str) -> Self {
        let manager = if program == "nft" { Manager::Nftables } else { Manager::Iptables };
        self.gaps.push((Family::Inet, Stop::unread(format!("{program} failed to list its rules"), manager)));
        self
    }

    /// nft lists iptables-nft's tables too, but without the options of their extensions, so the saved form wins.
    fn add_iptables_table(&mut self, mut saved: Table) {
        let is_same_table = |table: &&mut Table| {
            table.backend == Backend::Nft && table.family == saved.family && table.name == saved.name
        };
        if saved.is_in_nftables()
            && let Some(nft_table) = self.tables.iter_mut().find(is_same_table)
        {
            saved.is_active = nft_table.is_active;
            for (name, listed) in &mut nft_table.chains {
                if let Some(chain) = saved.chains.get_mut(name) {
                    listed.base = None;
                    restore_native_rules(&mut chain.rules, &listed.rules);
                }
            }
        }
        self.tables.push(saved);
    }

    /// Why some of the rules could not be read, if some could not.
    pub fn read_error(&self) -> Option<&str> {
        self.gaps.first().map(|(_, stop)| stop.quote.as_str())
    }

    /// Judges one packet, following any DNAT on its way. A connection also needs its [`Packet::to_reply`] to pass.
    pub fn evaluate(&self, packet: &Packet) -> Verdict {
        let packet = packet.canonical();
        let mut traversal = Traversal::new(&self.tables, &packet);
        let passed = !traversal.traverse(self.initial_states(&packet)).is_empty();
        if traversal.is_over_limit() {
            let quote = "the firewall's rules are too many or too complex for joinctl to evaluate".to_owned();
            return Verdict::Unsure(Stop::unread(quote, Manager::Nftables));
        }
        let gap = self.gaps.iter().find(|(family, _)| family.handles(packet.destination));
        match (traversal.stop(), gap) {
            (Some(stop), _) if !passed => Verdict::Stopped(stop),
            (Some(stop), _) => Verdict::Unsure(stop),
            (None, Some((_, gap))) => Verdict::Unsure(gap.clone()),
            (None, None) => Verdict::Passes,
        }
    }

    /// A reply inherits the conntrack state of the connection's first packet.
    fn initial_states(&self, packet: &Packet) -> Vec<PacketState<'_>> {
        let mut states = Vec::new();
        if packet.reply {
            let first = packet.to_reply();
            let passed = Traversal::new(&self.tables, &first).traverse(vec![PacketState::default()]);
            states.extend(passed.iter().map(PacketState::for_reply));
        }
        if states.is_empty() {
            states.push(PacketState::default());
        }
        states
    }

    /// Quotes the DNAT and REDIRECT rules that divert, or may divert, this host's own TCP connections to a destination.
    pub fn nat_rules_for(&self, address: IpAddr, port: u16) -> Vec<String> {
        let address = address.to_canonical();
        let anywhere = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let packet = Packet::new(Direction::Out, Protocol::Tcp, anywhere, address, Some(port));
        Traversal::new(&self.tables, &packet).dnat_rules()
    }
}

/// iptables-nft can misprint a rule that nft added, with no warning: `tcp dport { 1, 2 } drop` as `-p tcp -j DROP`.
fn restore_native_rules(saved: &mut Vec<ChainRule>, listed: &[ChainRule]) {
    if saved.len() == listed.len() {
        for (rule, listed) in saved.iter_mut().zip(listed).filter(|(_, listed)| listed.is_native) {
            rule.clone_from(listed);
        }
    } else if listed.iter().any(|rule| rule.is_native) {
        *saved = listed.to_vec();
    }
}

fn trim_dump(dump: &str) -> Option<&str> {
    (dump.len() <= MAX_DUMP_BYTES).then(|| dump.trim_start_matches('\u{feff}').trim())
}
