//! The target of an iptables rule.

use std::net::SocketAddr;

use super::options::{RuleOption, masked_mark};
use crate::firewall::model::{Action, Change, Expr, Field, Operator, Step, Table, Target};
use crate::firewall::symbols;

/// Whether the target lets the packet continue, and changes nothing that a supported match reads.
pub fn is_non_terminating_target(name: &str) -> bool {
    let record = ["LOG", "NFLOG", "ULOG", "TRACE", "AUDIT", "SET", "TEE", "IDLETIMER", "RATEEST", "LED"];
    let adjust = ["TCPMSS", "TCPOPTSTRIP", "CHECKSUM", "CLASSIFY", "DSCP", "TOS", "ECN", "TTL", "HL"];
    record.contains(&name) || adjust.contains(&name) || matches!(name, "SECMARK" | "CONNSECMARK")
}

/// `options` starts at `-j` or `-g`.
pub fn steps(options: &[RuleOption], table: &Table) -> Vec<Step> {
    let Some(jump) = options.first() else { return Vec::new() };
    let value = |name: &str| options.iter().find(|option| option.name == name).map(RuleOption::value);
    let action = match jump.value() {
        name if jump.name == "-g" => Action::Goto(name.to_owned()),
        name if table.chains.contains_key(name) => Action::Jump(name.to_owned()),
        "ACCEPT" => Action::Accept,
        "DROP" => Action::Drop,
        "REJECT" => Action::Reject,
        "RETURN" => Action::Return,
        "MASQUERADE" | "SNAT" => Action::Masquerade,
        "DNAT" => Action::Dnat(vec![value("--to-destination").map_or(Target::UNKNOWN, destination)]),
        "REDIRECT" => {
            let port = value("--to-ports").map_or(Change::Unchanged, change);
            Action::Dnat(vec![Target { port, is_local: true, ..Target::UNKNOWN }])
        }
        "TPROXY" => return vec![Step::SetMark(Expr::Unknown), Step::Act(Action::Accept)],
        "MARK" | "HMARK" => return vec![Step::SetMark(set_mark(Field::Mark, value("--set-xmark")))],
        "CONNMARK" => return vec![connection_mark(value)],
        "NOTRACK" => return vec![Step::NoTrack],
        "CT" => return value("--notrack").map(|_| Step::NoTrack).into_iter().collect(),
        name if is_non_terminating_target(name) => Action::Continue,
        _ => Action::Unknown,
    };
    vec![Step::Act(action)]
}

fn destination(text: &str) -> Target {
    let (address, port) = match (text.parse::<SocketAddr>(), text.parse(), text.rsplit_once(':')) {
        (Ok(socket), _, _) => (Change::To(socket.ip()), Change::To(socket.port())),
        (_, Ok(address), _) => (Change::To(address), Change::Unchanged),
        (_, _, Some(("", port))) => (Change::Unchanged, change(port)),
        _ => (Change::Unknown, Change::Unknown),
    };
    Target { address, port, is_local: false }
}

fn change(port: &str) -> Change<u16> {
    port.parse().map_or(Change::Unknown, Change::To)
}

/// Clears the mask's bits, then flips the value's.
fn xmark(field: Field, mask: u128, value: Expr) -> Expr {
    Expr::from(field).masked(!mask & u128::from(u32::MAX)).with(Operator::Xor, value)
}

fn set_mark(field: Field, text: Option<&str>) -> Expr {
    text.and_then(masked_mark).map_or(Expr::Unknown, |(value, mask)| xmark(field, mask, Expr::Number(value)))
}

fn connection_mark<'a>(value: impl Fn(&str) -> Option<&'a str>) -> Step {
    let mask = |name| value(name).and_then(|text| symbols::number(None, text)).unwrap_or(u32::MAX.into());
    let packet_mask = mask("--nfmask");
    let connection_mask = mask("--ctmask");
    if value("--restore-mark").is_some() {
        Step::SetMark(xmark(Field::Mark, packet_mask, Expr::from(Field::ConnectionMark).masked(connection_mask)))
    } else if value("--save-mark").is_some() {
        let saved = Expr::from(Field::Mark).masked(packet_mask);
        Step::SetConnectionMark(xmark(Field::ConnectionMark, connection_mask, saved))
    } else {
        Step::SetConnectionMark(set_mark(Field::ConnectionMark, value("--set-xmark")))
    }
}
