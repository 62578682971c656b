//! Many hosts, by what they have in common.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{HostReport, Status};
use crate::link::Link;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub status: Status,
    pub cause: Option<String>,
    pub link: Option<Link>,
    pub hosts: Vec<String>,
    /// A range that holds all of them, and no host that works.
    pub range: Option<IpNet>,
}

/// The broken first, and the largest group of those.
pub fn of(hosts: &[HostReport]) -> Vec<Group> {
    let mut sorted: Vec<(_, Vec<&HostReport>)> = Vec::new();
    for host in hosts.iter().filter(|_| hosts.len() > 1) {
        let key = (host.status, host.blockers().next().map(|finding| (&finding.cause, finding.link)));
        match sorted.iter_mut().find(|(known, _)| *known == key) {
            Some((_, members)) => members.push(host),
            None => sorted.push((key, vec![host])),
        }
    }
    sorted.sort_by_key(|((status, _), members)| {
        (*status != Status::Broken, *status != Status::Unknown, std::cmp::Reverse(members.len()))
    });
    let working: Vec<IpAddr> = hosts
        .iter()
        .filter(|host| matches!(host.status, Status::Ready | Status::Joinable))
        .filter_map(|host| host.address)
        .collect();
    let groups = sorted.into_iter().map(|((status, blocker), members)| Group {
        status,
        cause: blocker.map(|(cause, _)| cause.clone()),
        link: blocker.and_then(|(_, link)| link),
        range: shared_range(&members).filter(|range| !working.iter().any(|address| range.contains(address))),
        hosts: members.iter().map(|host| host.host.clone()).collect(),
    });
    groups.collect()
}

fn shared_range(members: &[&HostReport]) -> Option<IpNet> {
    let first = members.get(1)?.address?;
    let lengths = if first.is_ipv4() { [24, 20, 16] } else { [64, 56, 48] };
    let mut ranges = lengths.into_iter().filter_map(|length| Some(IpNet::new(first, length).ok()?.trunc()));
    ranges.find(|range| members.iter().all(|host| host.address.is_some_and(|address| range.contains(&address))))
}

impl Group {
    /// Such as `37 hosts, all in 198.51.100.0/24`.
    pub fn size(&self) -> String {
        let place = self.range.map(|range| format!(", all in {range}")).unwrap_or_default();
        format!("{} host{}{place}", self.hosts.len(), if self.hosts.len() == 1 { "" } else { "s" })
    }

    /// Such as `api filtered`.
    pub fn fault(&self) -> Option<String> {
        let cause = self.cause.as_deref()?;
        Some(match self.link {
            Some(link) => format!("{} {}", link.name(), cause.trim_start_matches("net.").trim_start_matches("ssh.")),
            None => cause.to_owned(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{Confidence, Finding, NamedCause};

    struct Filtered;

    impl NamedCause for Filtered {
        fn name(&self) -> &'static str {
            "net.filtered"
        }
    }

    fn host(address: &str, is_filtered: bool) -> HostReport {
        let finding = Finding::new(&Filtered, Confidence::Likely, "").on_link(Link::Api);
        HostReport {
            host: address.to_owned(),
            address: address.parse().ok(),
            status: if is_filtered { Status::Broken } else { Status::Ready },
            findings: is_filtered.then_some(finding).into_iter().collect(),
            ..HostReport::default()
        }
    }

    #[test]
    fn a_range_is_named_only_when_it_tells_the_broken_from_the_working() {
        let mut hosts = vec![host("10.0.1.5", false), host("10.0.2.5", true), host("10.0.2.9", true)];
        let groups = of(&hosts);
        assert_eq!(
            (groups[0].size().as_str(), groups[0].fault().unwrap().as_str()),
            ("2 hosts, all in 10.0.2.0/24", "api filtered")
        );
        assert_eq!((groups[1].size().as_str(), groups[1].fault()), ("1 host", None));
        hosts.push(host("10.0.2.7", false));
        assert_eq!(of(&hosts)[0].size(), "2 hosts");
    }
}
