//! Rewrites a recording as if it had been made on a snapshot's machines, at the snapshot's time.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use joinctl_model::facts::Facts;
use joinctl_model::facts::cluster::Node;
use joinctl_model::facts::probe::{Probe, ProbeResult};
use joinctl_model::formats::certs;
use regex::{Captures, Regex};
use serde_json::Value;

/// A number that is further than this from the recording's clock is not taken for a time.
const NEAR_SECONDS: i64 = 2 * 24 * 3600;

#[derive(Clone, Copy, PartialEq)]
pub enum Aspect {
    Names,
    Authority,
    Clock,
    Addresses,
}

impl Aspect {
    /// In the order in which they are given up.
    pub const ALL: [Self; 4] = [Self::Names, Self::Authority, Self::Clock, Self::Addresses];
}

pub struct Alignment {
    /// Names, addresses and IDs. No two map to the same word, so machines stay distinct.
    words: BTreeMap<String, String>,
    certificates: Vec<(String, String)>,
    recorded_at: i64,
    shift_seconds: i64,
}

impl Alignment {
    pub fn new(recording: &Facts, snapshot: &Facts, aspects: &[Aspect]) -> Self {
        let wanted = identity(snapshot, aspects);
        let mut words = BTreeMap::new();
        let mut certificates = Vec::new();
        for (role, from) in identity(recording, aspects) {
            let Some(to) = wanted.get(&role).filter(|to| **to != recording.target).cloned() else { continue };
            if role.starts_with("certificate") {
                certificates.push((from, to));
            } else if !words.values().any(|taken| *taken == to) {
                words.entry(from).or_insert(to);
            }
        }
        close_cycles(&mut words);
        let shift_seconds = if aspects.contains(&Aspect::Clock) { snapshot.now - recording.now } else { 0 };
        Self { words, certificates, recorded_at: recording.now, shift_seconds }
    }

    pub fn apply(&self, json: &Value) -> Value {
        // With real line breaks, a word at the start of a line has a boundary before it.
        let mut text = json.to_string().replace("\\n", "\n");
        for (from, to) in self.certificates.iter().filter(|(from, to)| from != to) {
            text = text.replace(from, to);
        }
        if !self.words.is_empty() {
            let words: Vec<String> = self.words.keys().map(|word| regex::escape(word)).collect();
            let any_word = Regex::new(&format!(r"(?-u:\b)(?:{})(?-u:\b)", words.join("|"))).unwrap();
            text = any_word.replace_all(&text, |found: &Captures| self.words[&found[0]].clone()).into_owned();
        }
        serde_json::from_str(&self.shift_times(&text).replace('\n', "\\n")).unwrap()
    }

    fn shift_times(&self, text: &str) -> String {
        static TIME: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?-u)\b(?:\d{10}\b|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d|[IWEF]\d{4} \d\d:\d\d:\d\d)").unwrap()
        });
        let shift = |found: &Captures| self.shift_time(&found[0]).unwrap_or_else(|| found[0].to_owned());
        TIME.replace_all(text, shift).into_owned()
    }

    /// Takes Unix seconds, RFC 3339, or klog's `E1225 06:00:42`.
    fn shift_time(&self, time: &str) -> Option<String> {
        let shift =
            |seconds: i64| ((seconds - self.recorded_at).abs() < NEAR_SECONDS).then_some(seconds + self.shift_seconds);
        if let Ok(seconds) = time.parse() {
            return Some(shift(seconds)?.to_string());
        }
        if time.contains('T') {
            let since_epoch = humantime::parse_rfc3339_weak(time).ok()?.duration_since(UNIX_EPOCH).ok()?;
            return Some(rfc3339(shift(since_epoch.as_secs() as i64)?));
        }
        let year = &rfc3339(self.recorded_at)[..4];
        let shifted = self.shift_time(&format!("{year}-{}-{}T{}", &time[1..3], &time[3..5], &time[6..]))?;
        Some(format!("{}{}{} {}", &time[..1], &shifted[5..7], &shifted[8..10], &shifted[11..]))
    }
}

fn rfc3339(seconds: i64) -> String {
    let time = UNIX_EPOCH + Duration::from_secs(seconds.unsigned_abs());
    humantime::format_rfc3339_seconds(time).to_string().replace('Z', "")
}

/// The recording may already use a word that another is mapped to. That use gets the word that became free.
fn close_cycles(words: &mut BTreeMap<String, String>) {
    let freed: Vec<String> = words.keys().filter(|word| !words.values().any(|to| to == *word)).cloned().collect();
    for start in freed {
        let mut end = &start;
        while let Some(next) = words.get(end) {
            end = next;
        }
        words.insert(end.clone(), start);
    }
}

/// What differs from one run of the lab to the next, by the role that it plays.
fn identity(facts: &Facts, aspects: &[Aspect]) -> BTreeMap<String, String> {
    let mut roles = Vec::new();
    for aspect in aspects {
        match aspect {
            Aspect::Names => roles.extend(names(facts)),
            Aspect::Authority => roles.extend(authority(facts)),
            Aspect::Addresses => roles.extend([addresses(facts), ids(facts)].concat()),
            Aspect::Clock => {}
        }
    }
    roles.into_iter().filter_map(|(role, text)| Some((role, text.filter(|text| !text.is_empty())?))).collect()
}

type Role = (String, Option<String>);

fn names(facts: &Facts) -> Vec<Role> {
    static RANDOM_NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^t[0-9a-f]{6}-\d+$").unwrap());
    let own = Some(facts.target.clone()).filter(|name| RANDOM_NAME.is_match(name));
    // The kubelet's certificate holds the name, so the two go together.
    let credentials =
        facts.host.iter().filter_map(|host| host.sections.get("credentials")).flat_map(|text| text.lines());
    let certificate = credentials.filter_map(|line| line.strip_prefix("client-certificate-data: ")).next_back();
    vec![
        ("certificate of the kubelet".to_owned(), own.as_ref().and(certificate).map(str::to_owned)),
        ("own name".to_owned(), own),
        ("peer name".to_owned(), worker_peer(facts).map(|node| node.name.clone())),
    ]
}

fn authority(facts: &Facts) -> Vec<Role> {
    let Some(pem) = facts.cluster.as_ref().ok().and_then(|cluster| cluster.server_ca.clone()) else {
        return Vec::new();
    };
    vec![
        ("certificate of the CA, in base64".to_owned(), Some(STANDARD.encode(&pem))),
        ("certificate of the CA, as a pin".to_owned(), certs::pins(&pem).pop()),
        ("certificate of the CA".to_owned(), Some(pem)),
    ]
}

/// The lab derives a machine's addresses and its pod range from one number.
fn addresses(facts: &Facts) -> Vec<Role> {
    let own = facts.ssh.as_ref().and_then(|ssh| ssh.hops.last()?.address);
    let peer = worker_peer(facts).and_then(|node| node.addresses().next());
    let mut roles = Vec::new();
    for (machine, address) in [("own", own), ("peer", peer)] {
        let Some(IpAddr::V4(address)) = address else { continue };
        let [192, 0, 2, number] = address.octets() else { continue };
        for network in ["192.0.2", "10.244.0", "10.244"] {
            roles.push((format!("{machine} address in {network}"), Some(format!("{network}.{number}"))));
        }
    }
    roles
}

fn ids(facts: &Facts) -> Vec<Role> {
    let host = facts.host.as_ref().ok();
    let own = node(facts, &facts.target);
    let peer = worker_peer(facts);
    let machine_id = host.and_then(|host| host.identity().machine_id()).or(own.map(|node| node.machine_id.as_str()));
    let boot_id = host.and_then(|host| host.identity().boot_id()).or(own.map(|node| node.boot_id.as_str()));
    let mut roles = vec![
        ("own machine ID".to_owned(), machine_id.map(str::to_owned)),
        ("own boot ID".to_owned(), boot_id.map(str::to_owned)),
        ("peer machine ID".to_owned(), peer.map(|node| node.machine_id.clone())),
        ("peer boot ID".to_owned(), peer.map(|node| node.boot_id.clone())),
    ];
    for (_, answer) in &facts.probe_results {
        let ProbeResult::Workload { pods, .. } = answer else { continue };
        for pod in pods.iter().filter(|pod| pod.name.starts_with("kube-proxy-") || pod.name.starts_with("overlay-")) {
            roles.push((format!("name of the pod of {:?}", pod.owner), Some(pod.name.clone())));
            roles.push((format!("UID of the pod of {:?}", pod.owner), Some(pod.uid.clone())));
        }
    }
    roles
}

fn node<'a>(facts: &'a Facts, name: &str) -> Option<&'a Node> {
    facts.cluster.as_ref().ok()?.nodes.iter().flatten().find(|node| node.name == name)
}

fn worker_peer(facts: &Facts) -> Option<&Node> {
    facts.probe_results.iter().find_map(|(question, _)| match question {
        Probe::Peer { node: name, .. } => node(facts, name).filter(|node| !node.is_control_plane()),
        _ => None,
    })
}
