//! A dial that the host's own firewall is known to drop need not be waited for to the end.

use std::net::IpAddr;

use joinctl_model::facts::Facts;
use joinctl_model::facts::link_probe::{Attempt, DialFailure, Leg, LinkProbe, LinkProbeResult};
use joinctl_model::facts::probe::{KubeletReply, Probe, ProbeOrigin, ProbeResult};
use joinctl_model::formats::urls;
use joinctl_model::report::{Confidence, Finding};
use url::Url;

use crate::causes::net::host_firewall;
use crate::context::HostContext;

/// The results of probes that have been silent for `waited_ms`, if rules of the host account for all of that silence.
pub fn foreseen_results(facts: &Facts, pending: &[Probe], waited_ms: u64) -> Option<Vec<(Probe, ProbeResult)>> {
    let context = HostContext::new(facts);
    context.host?;
    let silent = |probe: &Probe| Some((probe.clone(), silence(&context, probe, waited_ms)?));
    let results: Vec<_> = pending.iter().map(silent).collect::<Option<_>>()?;
    let mut assumed = facts.clone();
    assumed.probe_results.extend(results.iter().cloned());
    let is_proven =
        |finding: &Finding| finding.is(&host_firewall::CAUSE) && finding.confidence == Confidence::Confirmed;
    let findings = super::diagnose(&assumed).findings;
    let on_links: Vec<&Finding> = findings.iter().filter(|finding| finding.link.is_some()).collect();
    (!on_links.is_empty() && on_links.into_iter().all(is_proven)).then_some(results)
}

fn silence(context: &HostContext, probe: &Probe, waited_ms: u64) -> Option<ProbeResult> {
    let failure = DialFailure::Unanswered(waited_ms);
    Some(match probe {
        Probe::Link { from: ProbeOrigin::Host | ProbeOrigin::Peer(_), link_probe } => {
            ProbeResult::Link(LinkProbeResult { legs: vec![silent_leg(context, link_probe, failure)?] })
        }
        Probe::Kubelet { .. } => ProbeResult::Kubelet(KubeletReply::Silent(waited_ms)),
        Probe::PodDial { .. } => ProbeResult::Dialled(Err(failure)),
        Probe::PodExchange { .. } => ProbeResult::Exchanged(Err(failure)),
        Probe::PodQuery { .. } => ProbeResult::ResponseCode(None),
        _ => return None,
    })
}

/// Only for a direct dial to one known address.
fn silent_leg(context: &HostContext, link_probe: &LinkProbe, failure: DialFailure) -> Option<Leg> {
    let url = Url::parse(&link_probe.url).ok().filter(|_| link_probe.proxy.is_none() && link_probe.via.is_none())?;
    let host = urls::host_of(&url)?;
    let address: IpAddr = host.parse().ok().or_else(|| match context.routes(ProbeOrigin::Host, &host) {
        [only] => Some(only.to),
        _ => None,
    })?;
    let attempt = Attempt { address, tcp: Err(failure), proxy: None, tls: None, http: None, small_exchange: None };
    let port = url.port_or_known_default()?;
    Some(Leg { url: link_probe.url.clone(), host, port, addresses: Ok(vec![address]), attempts: vec![attempt] })
}
