//! The thresholds at which the kubelet reports pressure and evicts pods.

use joinctl_model::formats::{quantity, yaml};

use super::{HostContext, kubelet_settings};

/// The defaults go up to 15%. Twice that is no longer a margin, and is usually a limit on use, written by mistake.
const MAX_USUAL_SHARE: f64 = 0.3;
const SETTINGS: [(&str, &str); 2] = [("eviction-hard", "evictionHard"), ("eviction-soft", "evictionSoft")];

/// A threshold that demands an unusual share of `total` bytes to be free, as a clause.
pub(crate) fn high_threshold(context: &HostContext, signals: &[&str], total: u64) -> Option<String> {
    let host = context.joined_host()?;
    let config = kubelet_settings::config(context);
    let mut pairs = SETTINGS.into_iter().flat_map(|setting| signals.iter().map(move |signal| (setting, *signal)));
    pairs.find_map(|((flag, field), signal)| {
        let (name, value) = match host.kubelet().flag(flag) {
            Some(list) => (format!("--{flag}"), in_list(&list, signal)?.to_owned()),
            None => (field.to_owned(), yaml::text(&config[field][signal])?),
        };
        is_high(signal, &value, total).then(|| format!("the kubelet's {name} demands {value} of {signal}"))
    })
}

pub(crate) const HIGH_THRESHOLD_ADVICE: &str = "Lower that threshold, and restart the kubelet. It is the amount that must stay free, not the amount that may be used.";

fn in_list<'a>(list: &'a str, signal: &str) -> Option<&'a str> {
    list.split(',').find_map(|entry| entry.trim().strip_prefix(signal)?.strip_prefix('<'))
}

fn is_high(signal: &str, value: &str, total: u64) -> bool {
    match value.strip_suffix('%') {
        // 100% turns the threshold off.
        Some(percent) => {
            percent.parse::<f64>().is_ok_and(|percent| percent > MAX_USUAL_SHARE * 100.0 && percent < 100.0)
        }
        None if signal.ends_with(".available") && total > 0 => {
            quantity::parse(value).is_some_and(|bytes| bytes > total as f64 * MAX_USUAL_SHARE)
        }
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threshold_is_high_by_its_share_of_the_whole() {
        let is_high = |value| is_high("memory.available", value, 8 << 30);
        assert_eq!(["100Mi", "15%", "100%", "nonsense"].map(is_high), [false; 4]);
        assert_eq!(["6Gi", "90%"].map(is_high), [true; 2]);
        assert_eq!(in_list("memory.available<1Gi, nodefs.available<90%", "nodefs.available"), Some("90%"));
    }
}
