//! Host names, with their ranges and ports.

use std::net::Ipv6Addr;

use crate::limits;

pub const NOT_A_HOST: &str = "this is not a host name or an address";
const BAD_RANGE: &str =
    "a range must be [FIRST:LAST] or [FIRST:LAST:STEP], with numbers or single letters in ascending order";
const LETTERS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

pub fn is_host(name: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-._".contains(c));
    let is_ipv6 = |address: &str| address.parse::<Ipv6Addr>().is_ok();
    let is_valid = match name.split_once('%') {
        Some((address, zone)) => is_ipv6(address) && is_word(zone),
        None => is_word(name) || is_ipv6(name),
    };
    is_valid && name.len() <= limits::MAX_NAME_BYTES && !name.starts_with('-')
}

pub fn is_user(name: &str) -> bool {
    (1..=limits::MAX_NAME_BYTES).contains(&name.len())
        && !name.starts_with('-')
        && name.chars().all(|character| character.is_alphanumeric() || "-._@\\$+".contains(character))
}

pub fn parse_port(text: &str) -> Option<u16> {
    text.parse().ok().filter(|port| *port != 0)
}

/// Expands a pattern such as `web[01:20]:2222` into its names and its port.
pub fn expand(pattern: &str) -> Result<(Vec<String>, Option<u16>), String> {
    if pattern.len() > limits::MAX_NAME_BYTES || pattern.contains(char::is_control) {
        return Err(NOT_A_HOST.into());
    }
    if pattern.contains('@') {
        return Err("an Ansible inventory takes the user from ansible_user, not from user@host".into());
    }
    let (mut rest, port) = split_port(pattern);
    let port = port.map(|port| parse_port(port).ok_or("the port must be a number from 1 to 65535")).transpose()?;
    let mut names = vec![String::new()];
    while let Some((head, tail)) = rest.split_once('[') {
        let bounds;
        (bounds, rest) = tail.split_once(']').ok_or("a [ is not closed")?;
        let items = range(bounds, limits::MAX_HOSTS / names.len().max(1))?;
        names = names.iter().flat_map(|name| items.iter().map(move |item| format!("{name}{head}{item}"))).collect();
    }
    names.iter_mut().for_each(|name| name.push_str(rest));
    Ok((names, port))
}

/// Also takes the brackets off an IPv6 address.
pub fn split_port(pattern: &str) -> (&str, Option<&str>) {
    if let Some((address, tail)) = pattern.strip_prefix('[').and_then(|rest| rest.rsplit_once(']'))
        && address.split(['[', ']']).next().is_some_and(|head| head.contains("::") || head.matches(':').count() > 2)
        && (tail.is_empty() || tail.starts_with(':'))
    {
        return (address, tail.strip_prefix(':'));
    }
    let mut colons = outside_brackets(pattern).filter(|(_, character)| *character == ':');
    match (colons.next(), colons.next()) {
        (Some((at, _)), None) => (&pattern[..at], Some(&pattern[at + 1..])),
        _ => (pattern, None),
    }
}

pub fn outside_brackets(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut is_inside = false;
    text.char_indices().filter(move |(_, character)| {
        is_inside = *character == '[' || (is_inside && *character != ']');
        !is_inside
    })
}

fn range(bounds: &str, max_hosts: usize) -> Result<Vec<String>, String> {
    let (first, last, step) = match bounds.split(':').collect::<Vec<_>>()[..] {
        [first, last] => (first, last, 1),
        [first, last, step] => (first, last, step.parse().ok().filter(|step| *step > 0).ok_or(BAD_RANGE)?),
        _ => return Err(BAD_RANGE.into()),
    };
    let first = if first.is_empty() { "0" } else { first };
    let width = if first.len() > 1 && first.starts_with('0') { first.len() } else { 0 };
    if width > 0 && last.len() != width {
        return Err("both ends of a zero-padded range must be equally long".into());
    }
    let letter = |bound: &str| LETTERS.find(bound).filter(|_| bound.len() == 1);
    let letters = letter(first).zip(letter(last));
    let numbers = first.parse::<usize>().ok().zip(last.parse().ok());
    let (first, last) = letters.or(numbers).filter(|(first, last)| first <= last).ok_or(BAD_RANGE)?;
    if (last - first) / step >= max_hosts {
        return Err(format!("this range expands to more than {} hosts", limits::MAX_HOSTS));
    }
    let format_item = |at: usize| if letters.is_some() { LETTERS[at..=at].to_owned() } else { format!("{at:0width$}") };
    Ok((first..=last).step_by(step).map(format_item).collect())
}
