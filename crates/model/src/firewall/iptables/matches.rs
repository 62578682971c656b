//! The matches of an iptables rule.

use super::options::{RuleOption, masked_mark};
use crate::firewall::logic::{Pattern, Truth};
use crate::firewall::model::{Expr, Field, Match};
use crate::firewall::symbols::{self, ESTABLISHED, NEW, RELATED};

/// Whether the module matches every packet.
pub fn is_always_true_match(module: &str) -> bool {
    matches!(module, "comment" | "nfacct")
}

pub fn conditions(options: &[RuleOption]) -> Vec<Match> {
    let mut conditions = Vec::new();
    let mut module = "";
    // With --limit-iface, the type of an address depends on the routes.
    let needs_routes = options.iter().any(|option| option.name.starts_with("--limit-iface"));
    for (index, option) in options.iter().enumerate() {
        if option.name == "-m" {
            module = option.value();
            let own_options = options.iter().skip(index + 1).take_while(|next| next.name != "-m");
            conditions.extend(module_condition(module, own_options));
        } else if module == "addrtype" && needs_routes {
            conditions.push(Match::UNKNOWN);
        } else if !option.name.starts_with("--") || is_supported(module) {
            conditions.push(
                condition(module, option).map_or(Match::UNKNOWN, |condition| condition.negated_if(option.is_negated)),
            );
        }
    }
    conditions
}

/// Whether each option of the module can be evaluated as a separate match.
fn is_supported(module: &str) -> bool {
    let of_headers = ["", "tcp", "udp", "sctp", "multiport", "iprange", "length"];
    let of_context = ["addrtype", "conntrack", "state", "mark", "connmark", "owner", "pkttype"];
    of_headers.contains(&module) || of_context.contains(&module)
}

fn module_condition<'a>(module: &str, mut options: impl Iterator<Item = &'a RuleOption<'a>>) -> Option<Match> {
    match module {
        // An ordinary packet has no IPv6 extension header.
        "rt" | "frag" | "hbh" | "dst" => Some(Match::Always(Truth::No)),
        "recent" if options.any(|option| option.name == "--set" && !option.is_negated) => None,
        "connmark" => Some(Match::has_any_bit(Field::ConnectionState, NEW | ESTABLISHED | RELATED)),
        _ if is_supported(module) || is_always_true_match(module) => None,
        _ => Some(Match::UNKNOWN),
    }
}

fn condition(module: &str, option: &RuleOption) -> Option<Match> {
    let value = option.value();
    match option.name {
        "-s" => network(Field::Source, value),
        "-d" => network(Field::Destination, value),
        "-i" => Some(Match::is(Field::InInterface, Pattern::interface(value, '+'))),
        "-o" => Some(Match::is(Field::OutInterface, Pattern::interface(value, '+'))),
        "-f" => Some(Match::Always(Truth::No)),
        "-p" | "--ctproto" => ranges(Field::Protocol, value, ':'),
        "--sport" | "--sports" => ranges(Field::SourcePort, value, ':'),
        "--dport" | "--dports" => ranges(Field::DestinationPort, value, ':'),
        "--ports" => {
            Some(Match::Any(vec![ranges(Field::SourcePort, value, ':')?, ranges(Field::DestinationPort, value, ':')?]))
        }
        "--tcp-flags" => {
            let mask = flags(Field::TcpFlags, value)?;
            let set = flags(Field::TcpFlags, option.values.get(1)?)?;
            Some(Match::equals(Expr::from(Field::TcpFlags).masked(mask), set))
        }
        "--src-range" => ranges(Field::Source, value, '-'),
        "--dst-range" => ranges(Field::Destination, value, '-'),
        "--src-type" => ranges(Field::SourceType, value, ':'),
        "--dst-type" => ranges(Field::DestinationType, value, ':'),
        "--length" => ranges(Field::Length, value, ':'),
        "--pkt-type" => ranges(Field::PacketType, value, ':'),
        "--uid-owner" => ranges(Field::Uid, value, '-'),
        "--state" | "--ctstate" => value.split(',').map(connection_state).collect::<Option<_>>().map(Match::Any),
        "--ctstatus" => Some(Match::has_any_bit(Field::ConnectionStatus, flags(Field::ConnectionStatus, value)?)),
        "--ctdir" => ranges(Field::Direction, value, ':'),
        "--ctorigsrc" => network(Field::OriginalSource, value),
        "--ctorigdst" => network(Field::OriginalDestination, value),
        "--ctorigdstport" => ranges(Field::OriginalDestinationPort, value, ':'),
        "--mark" => {
            let (mark, mask) = masked_mark(value)?;
            let field = if module == "connmark" { Field::ConnectionMark } else { Field::Mark };
            Some(Match::equals(Expr::from(field).masked(mask), mark))
        }
        _ => None,
    }
}

/// iptables counts DNAT and SNAT among the states.
fn connection_state(word: &str) -> Option<Match> {
    [Field::ConnectionState, Field::ConnectionStatus]
        .into_iter()
        .find_map(|field| Some(Match::has_any_bit(field, symbols::number(Some(field), word)?)))
}

fn network(field: Field, text: &str) -> Option<Match> {
    if let Ok(network) = text.parse() {
        return Some(Match::is(field, Pattern::network(network)));
    }
    let Some((address, mask)) = text.split_once('/') else { return ranges(field, text, '-') };
    mask.parse::<std::net::IpAddr>().ok()?;
    let mask = symbols::number(None, mask)?;
    Some(Match::equals(Expr::from(field).masked(mask), symbols::number(None, address)? & mask))
}

/// Reads a list such as `22,8000:8080`.
fn ranges(field: Field, list: &str, separator: char) -> Option<Match> {
    let range = |item: &str| {
        let (first, last) = item.split_once(separator).unwrap_or((item, item));
        Some(Pattern::Range(symbols::number(Some(field), first)?, symbols::number(Some(field), last)?))
    };
    Some(Match::In(field.into(), list.split(',').map(range).collect::<Option<_>>()?))
}

fn flags(field: Field, list: &str) -> Option<u128> {
    list.split(',').try_fold(0, |union, word| Some(union | symbols::number(Some(field), word)?))
}
