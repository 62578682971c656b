//! The matches of an iptables rule.

use super::options::{Opt, masked_mark};
use crate::firewall::logic::{Pattern, Truth};
use crate::firewall::model::{Expr, Field, Test};
use crate::firewall::symbols::{self, ESTABLISHED, NEW, RELATED};

/// A module that matches every packet.
pub fn is_harmless_match(module: &str) -> bool {
    matches!(module, "comment" | "nfacct")
}

pub fn tests(options: &[Opt]) -> Vec<Test> {
    let mut tests = Vec::new();
    let mut module = "";
    // Tied to an interface, the type of an address depends on the routes.
    let needs_routes = options.iter().any(|option| option.name.starts_with("--limit-iface"));
    for (index, option) in options.iter().enumerate() {
        if option.name == "-m" {
            module = option.value();
            let own_options = options.iter().skip(index + 1).take_while(|next| next.name != "-m");
            tests.extend(whole_module(module, own_options));
        } else if module == "addrtype" && needs_routes {
            tests.push(Test::UNKNOWN);
        } else if !option.name.starts_with("--") || is_understood(module) {
            tests.push(test(module, option).map_or(Test::UNKNOWN, |test| test.negated_if(option.is_negated)));
        }
    }
    tests
}

/// A module whose options are each a test of their own.
fn is_understood(module: &str) -> bool {
    let of_headers = ["", "tcp", "udp", "sctp", "multiport", "iprange", "length"];
    let of_context = ["addrtype", "conntrack", "state", "mark", "connmark", "owner", "pkttype"];
    of_headers.contains(&module) || of_context.contains(&module)
}

fn whole_module<'a>(module: &str, mut options: impl Iterator<Item = &'a Opt<'a>>) -> Option<Test> {
    match module {
        // An ordinary packet has no IPv6 extension header.
        "rt" | "frag" | "hbh" | "dst" => Some(Test::Always(Truth::No)),
        "recent" if options.any(|option| option.name == "--set" && !option.is_negated) => None,
        "connmark" => Some(Test::has_any_bit(Field::ConnectionState, NEW | ESTABLISHED | RELATED)),
        _ if is_understood(module) || is_harmless_match(module) => None,
        _ => Some(Test::UNKNOWN),
    }
}

fn test(module: &str, option: &Opt) -> Option<Test> {
    let value = option.value();
    match option.name {
        "-s" => network(Field::Source, value),
        "-d" => network(Field::Destination, value),
        "-i" => Some(Test::is(Field::InInterface, Pattern::interface(value, '+'))),
        "-o" => Some(Test::is(Field::OutInterface, Pattern::interface(value, '+'))),
        "-f" => Some(Test::Always(Truth::No)),
        "-p" | "--ctproto" => ranges(Field::Protocol, value, ':'),
        "--sport" | "--sports" => ranges(Field::SourcePort, value, ':'),
        "--dport" | "--dports" => ranges(Field::DestinationPort, value, ':'),
        "--ports" => {
            Some(Test::Any(vec![ranges(Field::SourcePort, value, ':')?, ranges(Field::DestinationPort, value, ':')?]))
        }
        "--tcp-flags" => {
            let (mask, set) = (flags(Field::TcpFlags, value)?, flags(Field::TcpFlags, option.values.get(1)?)?);
            Some(Test::equals(Expr::from(Field::TcpFlags).masked(mask), set))
        }
        "--src-range" => ranges(Field::Source, value, '-'),
        "--dst-range" => ranges(Field::Destination, value, '-'),
        "--src-type" => ranges(Field::SourceType, value, ':'),
        "--dst-type" => ranges(Field::DestinationType, value, ':'),
        "--length" => ranges(Field::Length, value, ':'),
        "--pkt-type" => ranges(Field::PacketType, value, ':'),
        "--uid-owner" => ranges(Field::Uid, value, '-'),
        "--state" | "--ctstate" => value.split(',').map(connection_state).collect::<Option<_>>().map(Test::Any),
        "--ctstatus" => Some(Test::has_any_bit(Field::ConnectionStatus, flags(Field::ConnectionStatus, value)?)),
        "--ctdir" => ranges(Field::Direction, value, ':'),
        "--ctorigsrc" => network(Field::OriginalSource, value),
        "--ctorigdst" => network(Field::OriginalDestination, value),
        "--ctorigdstport" => ranges(Field::OriginalDestinationPort, value, ':'),
        "--mark" => {
            let (mark, mask) = masked_mark(value)?;
            let field = if module == "connmark" { Field::ConnectionMark } else { Field::Mark };
            Some(Test::equals(Expr::from(field).masked(mask), mark))
        }
        _ => None,
    }
}

/// iptables counts DNAT and SNAT among the states.
fn connection_state(word: &str) -> Option<Test> {
    [Field::ConnectionState, Field::ConnectionStatus]
        .into_iter()
        .find_map(|field| Some(Test::has_any_bit(field, symbols::number(Some(field), word)?)))
}

fn network(field: Field, text: &str) -> Option<Test> {
    if let Ok(network) = text.parse() {
        return Some(Test::is(field, Pattern::network(network)));
    }
    let Some((address, mask)) = text.split_once('/') else { return ranges(field, text, '-') };
    mask.parse::<std::net::IpAddr>().ok()?;
    let mask = symbols::number(None, mask)?;
    Some(Test::equals(Expr::from(field).masked(mask), symbols::number(None, address)? & mask))
}

/// Reads a list such as `22,8000:8080`.
fn ranges(field: Field, list: &str, separator: char) -> Option<Test> {
    let range = |item: &str| {
        let (first, last) = item.split_once(separator).unwrap_or((item, item));
        Some(Pattern::Range(symbols::number(Some(field), first)?, symbols::number(Some(field), last)?))
    };
    Some(Test::In(field.into(), list.split(',').map(range).collect::<Option<_>>()?))
}

fn flags(field: Field, list: &str) -> Option<u128> {
    list.split(',').try_fold(0, |union, word| Some(union | symbols::number(Some(field), word)?))
}
