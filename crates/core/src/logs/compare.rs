//! Compares the values in one line, which a regex cannot do.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use crate::causes::Comparison;

/// More values than this make a listing, not an error.
const MAX_VALUES: usize = 32;

pub fn holds(comparison: Comparison, line: &[u8]) -> bool {
    let line = String::from_utf8_lossy(line);
    let words = line.split(|c: char| !c.is_ascii_digit() && !"./".contains(c));
    let words = words.map(|word| word.trim_matches(['.', '/']));
    match comparison {
        Comparison::RepeatsAnAddress => {
            any_pair(words.filter_map(|word| word.parse::<Ipv4Addr>().ok()), |first, second| first == second)
        }
        Comparison::RangesOverlap => {
            any_pair(words.filter_map(|word| word.parse::<Ipv4Net>().ok()), |first, second| {
                first != second && (first.contains(second) || second.contains(first))
            })
        }
    }
}

fn any_pair<T>(values: impl Iterator<Item = T>, test: impl Fn(&T, &T) -> bool) -> bool {
    let values: Vec<T> = values.take(MAX_VALUES).collect();
    values.iter().enumerate().any(|(index, first)| values.iter().skip(index + 1).any(|second| test(first, second)))
}
