//! The two sides of an nft match: what is read from the packet, and what it is compared with.

use ipnet::IpNet;
use serde_json::Value as Json;

use super::{one_or_many, tagged, text};
use crate::firewall::logic::{Pattern, Truth};
use crate::firewall::model::{Expr, Field, Match, Operator};
use crate::firewall::symbols::{self, ESTABLISHED, NEW, RELATED};

/// Adds to `guards` what must hold for the expression to be read at all: `tcp dport != 22` matches no UDP packet.
pub fn expr(json: &Json, guards: &mut Vec<Match>) -> Expr {
    if let Some(number) = number(json, None) {
        return Expr::Number(number);
    }
    let Some((kind, body)) = tagged(json) else { return Expr::Unknown };
    let field = match kind {
        "payload" => payload(body, guards),
        "meta" => meta(body),
        "ct" => connection(body, guards),
        "fib" => route_type(body),
        "concat" => return Expr::Tuple(one_or_many(Some(body)).iter().map(|part| expr(part, guards)).collect()),
        "&" => return bitwise(Operator::And, body, guards),
        "|" => return bitwise(Operator::Or, body, guards),
        "^" => return bitwise(Operator::Xor, body, guards),
        "numgen" | "jhash" | "symhash" => return number_generator(body).unwrap_or(Expr::Unknown),
        // An ordinary packet has no IPv6 extension header.
        "exthdr" if body.get("field").is_none() => return Expr::Number(0),
        "exthdr" => {
            guards.push(Match::Always(Truth::No));
            None
        }
        _ => None,
    };
    field.map_or(Expr::Unknown, Expr::Field)
}

fn payload(body: &Json, guards: &mut Vec<Match>) -> Option<Field> {
    let header = text(body, "protocol")?;
    if let Some(version) = symbols::number(Some(Field::IpVersion), header) {
        guards.push(Match::equals(Field::IpVersion, version));
    } else if let Some(protocol) = symbols::number(Some(Field::Protocol), header) {
        guards.push(Match::equals(Field::Protocol, protocol));
    }
    Some(match (header, text(body, "field")?) {
        ("ip" | "ip6", "saddr") => Field::Source,
        ("ip" | "ip6", "daddr") => Field::Destination,
        ("ip", "protocol") | ("ip6", "nexthdr") => Field::Protocol,
        ("ip", "length") => Field::Length,
        ("ip", "frag-off") => Field::Fragment,
        ("tcp", "flags") => Field::TcpFlags,
        (_, "sport") => Field::SourcePort,
        (_, "dport") => Field::DestinationPort,
        _ => return None,
    })
}

fn meta(body: &Json) -> Option<Field> {
    Some(match text(body, "key")? {
        "nfproto" | "protocol" => Field::IpVersion,
        "l4proto" => Field::Protocol,
        "iif" | "iifname" => Field::InInterface,
        "oif" | "oifname" => Field::OutInterface,
        "length" => Field::Length,
        "pkttype" => Field::PacketType,
        "mark" => Field::Mark,
        "skuid" => Field::Uid,
        _ => return None,
    })
}

fn connection(body: &Json, guards: &mut Vec<Match>) -> Option<Field> {
    let key = text(body, "key")?;
    if key == "state" {
        return Some(Field::ConnectionState);
    }
    guards.push(Match::has_any_bit(Field::ConnectionState, NEW | ESTABLISHED | RELATED));
    let (header, key) = key.split_once(' ').unwrap_or((text(body, "family").unwrap_or_default(), key));
    guards.extend(symbols::number(Some(Field::IpVersion), header).map(|ip| Match::equals(Field::IpVersion, ip)));
    Some(match (key, text(body, "dir")) {
        ("status", _) => Field::ConnectionStatus,
        ("mark", _) => Field::ConnectionMark,
        ("direction", _) => Field::Direction,
        ("protocol", _) => Field::Protocol,
        ("saddr", Some("original")) => Field::OriginalSource,
        ("daddr", Some("original")) => Field::OriginalDestination,
        ("proto-dst", Some("original")) => Field::OriginalDestinationPort,
        _ => return None,
    })
}

/// Any other lookup needs the routes, which the dumps do not hold.
fn route_type(body: &Json) -> Option<Field> {
    match (text(body, "result")?, one_or_many(body.get("flags"))) {
        ("type", [only]) if only == "saddr" => Some(Field::SourceType),
        ("type", [only]) if only == "daddr" => Some(Field::DestinationType),
        _ => None,
    }
}

fn bitwise(operator: Operator, operands: &Json, guards: &mut Vec<Match>) -> Expr {
    // A chain of operands nests, and evaluating it recurses.
    const MAX_OPERANDS: usize = 16;
    let Some((first, rest)) = one_or_many(Some(operands)).split_first().filter(|(_, rest)| rest.len() < MAX_OPERANDS)
    else {
        return Expr::Unknown;
    };
    let first = expr(first, guards);
    let field = field_of(&first);
    rest.iter().fold(first, |left, right| {
        left.with(operator, number(right, field).map_or_else(|| expr(right, guards), Expr::Number))
    })
}

fn number_generator(body: &Json) -> Option<Expr> {
    let offset = u128::from(body.get("offset").and_then(Json::as_u64).unwrap_or_default());
    Some(Expr::Generated(offset, offset + u128::from(body.get("mod")?.as_u64()?.checked_sub(1)?)))
}

/// The field whose words the other side of the match is written in.
pub fn field_of(expr: &Expr) -> Option<Field> {
    match expr {
        Expr::Field(field) => Some(*field),
        Expr::Bitwise(_, left, _) => field_of(left),
        _ => None,
    }
}

/// A constant. A list of flags stands for their union.
pub fn number(json: &Json, field: Option<Field>) -> Option<u128> {
    match json {
        Json::Number(number) => number.as_u64().map(u128::from),
        Json::Bool(exists) => Some(u128::from(*exists)),
        Json::String(word) => symbols::number(field, word),
        Json::Array(flags) => flags.iter().try_fold(0, |union, flag| Some(union | number(flag, field)?)),
        _ => number(json.get("|")?, field),
    }
}

pub fn pattern(json: &Json, key: &Expr) -> Pattern {
    known_pattern(json, key).unwrap_or(Pattern::Unknown)
}

fn known_pattern(json: &Json, key: &Expr) -> Option<Pattern> {
    let field = field_of(key);
    match (tagged(json), key) {
        (Some(("elem", element)), _) => known_pattern(element.get("val")?, key),
        (Some(("concat", Json::Array(parts))), Expr::Tuple(keys)) if parts.len() == keys.len() => {
            Some(Pattern::Tuple(parts.iter().zip(keys).map(|(part, key)| pattern(part, key)).collect()))
        }
        (_, Expr::Field(Field::InInterface | Field::OutInterface)) => Some(Pattern::interface(json.as_str()?, '*')),
        (Some(("prefix", prefix)), _) => {
            let length = prefix.get("len")?.as_u64()?.try_into().ok()?;
            IpNet::new(text(prefix, "addr")?.parse().ok()?, length).ok().map(Pattern::network)
        }
        (Some(("range", ends)), _) => Some(Pattern::Range(number(ends.get(0)?, field)?, number(ends.get(1)?, field)?)),
        // With numeric output these are the kernel's numbers, which are not the ones that the model uses.
        (_, Expr::Field(Field::IpVersion | Field::PacketType)) if !json.is_string() => None,
        _ => number(json, field).map(Pattern::exactly),
    }
}
