//! Turns the statements of an nft rule into steps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value as Json;

use super::expr::{expr, field_of, number, pattern};
use super::{one_or_many, tagged, text};
use crate::firewall::iptables::{is_always_true_match, is_non_terminating_target};
use crate::firewall::logic::Pattern;
use crate::firewall::model::{Action, Change, Expr, Field, Match, Step, Target};

/// A table's named sets and maps. Each is read once, however many rules use it.
#[derive(Default)]
pub struct Sets<'a> {
    elements: BTreeMap<&'a str, &'a [Json]>,
    /// The sets that rules add elements to, so that the listed elements may be incomplete.
    dynamic: BTreeSet<&'a str>,
    read_sets: BTreeMap<String, Arc<[Pattern]>>,
    read_maps: BTreeMap<String, Arc<[(Pattern, Action)]>>,
}

impl<'a> Sets<'a> {
    pub fn new(objects: &[(&str, &'a Json)]) -> Self {
        let mut sets = Self::default();
        for (kind, object) in objects {
            if let ("set" | "map", Some(name)) = (*kind, text(object, "name")) {
                sets.elements.insert(name, one_or_many(object.get("elem")));
            }
            let updated = one_or_many(object.get("expr")).iter().filter_map(|step| text(step.get("set")?, "set"));
            sets.dynamic.extend(updated.map(|name| name.trim_start_matches('@')));
        }
        sets
    }

    /// None when the right side is a single value.
    fn set(&mut self, right: &Json, key: &Expr) -> Option<Arc<[Pattern]>> {
        // A map can stand for the set of its keys.
        let member = |element: &Json| pattern(element.get(0).unwrap_or(element), key);
        if let Some(elements) = right.get("set") {
            return Some(one_or_many(Some(elements)).iter().map(member).collect());
        }
        let name = right.as_str()?.strip_prefix('@')?;
        let read = self.read_sets.entry(format!("{name} {key:?}")).or_insert_with(|| {
            let listed = self.elements.get(name);
            let is_open = listed.is_none() || self.dynamic.contains(name);
            listed.copied().unwrap_or_default().iter().map(member).chain(is_open.then_some(Pattern::Unknown)).collect()
        });
        Some(read.clone())
    }

    fn map(&mut self, data: &Json, key: &Expr) -> Option<Arc<[(Pattern, Action)]>> {
        let entry = |pair: &Json| {
            let action = pair.get(1).and_then(tagged).and_then(|(kind, body)| verdict(kind, body));
            (pair.get(0).map_or(Pattern::Unknown, |json| pattern(json, key)), action.unwrap_or(Action::Unknown))
        };
        if let Some(pairs) = data.get("set") {
            return Some(one_or_many(Some(pairs)).iter().map(entry).collect());
        }
        let name = data.as_str()?.strip_prefix('@')?;
        let pairs = self.elements.get(name)?;
        Some(
            self.read_maps
                .entry(format!("{name} {key:?}"))
                .or_insert_with(|| pairs.iter().map(entry).collect())
                .clone(),
        )
    }
}

pub fn steps(statements: &[Json], sets: &mut Sets) -> Vec<Step> {
    let mut steps = Vec::new();
    for (index, statement) in statements.iter().enumerate() {
        let is_last = index + 1 == statements.len();
        // An unsupported statement may be a match or, at the end of the rule, a verdict.
        let unknown = if is_last { Step::Act(Action::Unknown) } else { Step::Match(Match::UNKNOWN) };
        let (kind, body) = tagged(statement).unwrap_or(("", statement));
        let mut guards = Vec::new();
        let step = match kind {
            "match" => Some(Step::Match(comparison(body, &mut guards, sets).unwrap_or(Match::UNKNOWN))),
            "vmap" => Some(verdict_map(body, &mut guards, sets).unwrap_or(Step::Act(Action::Unknown))),
            "mangle" => assignment(body, &mut guards),
            "notrack" => Some(Step::NoTrack),
            "xt" => extension(body, unknown),
            "set" | "map" if body.get("stmt").is_none() => None,
            "limit" | "quota" | "meter" | "ct count" | "set" | "map" | "tproxy" => Some(Step::Match(Match::UNKNOWN)),
            "counter" | "log" | "last" | "dup" | "flow" | "reset" | "secmark" => None,
            "ct helper" | "ct timeout" | "ct expectation" => None,
            _ => Some(verdict(kind, body).map_or(unknown, Step::Act)),
        };
        steps.extend(guards.into_iter().map(Step::Match).chain(step));
    }
    steps
}

fn comparison(body: &Json, guards: &mut Vec<Match>, sets: &mut Sets) -> Option<Match> {
    let operator = text(body, "op")?;
    let right = body.get("right")?;
    let left = expr(body.get("left")?, guards);
    if let Some(set) = sets.set(right, &left) {
        return Some(Match::In(left, set).negated_if(operator == "!="));
    }
    let field = field_of(&left);
    let is_flags = matches!(field, Some(Field::TcpFlags | Field::ConnectionState | Field::ConnectionStatus));
    let wanted = match operator {
        "in" | "!" if is_flags => {
            return Some(Match::has_any_bit(left, number(right, field)?).negated_if(operator == "!"));
        }
        "==" | "!=" | "in" => pattern(right, &left),
        "<=" | ">" => Pattern::Range(0, number(right, field)?),
        ">=" | "<" => Pattern::Range(number(right, field)?, u128::MAX),
        _ => return None,
    };
    Some(Match::is(left, wanted).negated_if(matches!(operator, "!=" | ">" | "<")))
}

fn verdict_map(body: &Json, guards: &mut Vec<Match>, sets: &mut Sets) -> Option<Step> {
    let key = expr(body.get("key")?, guards);
    let entries = sets.map(body.get("data")?, &key)?;
    Some(Step::Map(key, entries))
}

fn assignment(body: &Json, guards: &mut Vec<Match>) -> Option<Step> {
    let value = body.get("value").map_or(Expr::Unknown, |value| expr(value, guards));
    match field_of(&expr(body.get("key")?, guards))? {
        Field::Mark => Some(Step::SetMark(value)),
        Field::ConnectionMark => Some(Step::SetConnectionMark(value)),
        Field::Source | Field::Destination | Field::SourcePort | Field::DestinationPort => {
            Some(Step::Act(Action::Unknown))
        }
        _ => None,
    }
}

/// An iptables extension, of which nft's JSON gives the name at most.
fn extension(body: &Json, unknown: Step) -> Option<Step> {
    Some(match (text(body, "type"), text(body, "name").unwrap_or_default()) {
        (Some("match"), name) if is_always_true_match(name) => return None,
        (Some("match"), _) => Step::Match(Match::UNKNOWN),
        (_, name) if is_non_terminating_target(name) => return None,
        (_, "REJECT") => Step::Act(Action::Reject),
        (_, "MARK") => Step::SetMark(Expr::Unknown),
        (_, "NOTRACK") => Step::NoTrack,
        (_, "MASQUERADE" | "SNAT") => Step::Act(Action::Masquerade),
        (_, "DNAT" | "REDIRECT") => Step::Act(Action::Dnat(vec![Target::UNKNOWN])),
        _ => unknown,
    })
}

fn verdict(kind: &str, body: &Json) -> Option<Action> {
    Some(match kind {
        "accept" => Action::Accept,
        "drop" => Action::Drop,
        "reject" => Action::Reject,
        "continue" => Action::Continue,
        "return" => Action::Return,
        "jump" => Action::Jump(text(body, "target")?.to_owned()),
        "goto" => Action::Goto(text(body, "target")?.to_owned()),
        "snat" | "masquerade" => Action::Masquerade,
        "dnat" | "redirect" => Action::Dnat(targets(kind, body)),
        _ => return None,
    })
}

fn targets(kind: &str, body: &Json) -> Vec<Target> {
    let is_local = kind == "redirect";
    let target = |address: Option<&Json>, port: Option<&Json>| Target {
        address: change(address, |json| json.as_str()?.parse().ok()),
        port: change(port, |json| json.as_u64()?.try_into().ok()),
        is_local,
    };
    let port = body.get("port");
    match one_or_many(body.pointer("/addr/map/data/set")) {
        [] if body.pointer("/addr/map").is_some() => vec![Target::UNKNOWN],
        [] => vec![target(body.get("addr"), port)],
        choices => choices
            .iter()
            .map(|pair| match pair.pointer("/1/concat") {
                Some(parts) => target(parts.get(0), parts.get(1)),
                None => target(pair.get(1), port),
            })
            .collect(),
    }
}

fn change<T>(json: Option<&Json>, read: impl Fn(&Json) -> Option<T>) -> Change<T> {
    json.map_or(Change::Unchanged, |json| read(json).map_or(Change::Unknown, Change::To))
}
