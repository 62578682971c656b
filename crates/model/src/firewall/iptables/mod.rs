//! Reads the output of `iptables-save` and `ip6tables-save`.

mod matches;
mod options;
mod target;

pub use self::matches::is_always_true_match;
pub use self::target::is_non_terminating_target;
use super::logic::Truth;
use super::model::{Backend, BaseChain, Chain, ChainRule, Family, Hook, Match, Step, Table};

pub struct SavedTables {
    /// The tables that were printed in full.
    pub tables: Vec<Table>,
    pub is_complete: bool,
}

impl SavedTables {
    pub fn unread() -> Self {
        Self { tables: Vec::new(), is_complete: false }
    }
}

pub fn parse(text: &str, backend: Backend, family: Family) -> SavedTables {
    let mut saved = SavedTables { tables: Vec::new(), is_complete: true };
    let mut current_table: Option<Table> = None;
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        if line.starts_with('#') {
            // iptables-nft leaves out what was written with nft itself, and says so.
            saved.is_complete &= !line.contains("incompatible");
        } else if let Some(name) = line.strip_prefix('*') {
            saved.is_complete &= current_table.replace(Table::new(backend, family, name)).is_none();
        } else if line == "COMMIT" {
            saved.tables.extend(current_table.take());
        } else if current_table.as_mut().and_then(|table| add_line(table, line)).is_none() {
            current_table = None;
            saved.is_complete = false;
        }
    }
    saved.is_complete &= current_table.is_none();
    saved
}

fn add_line(table: &mut Table, line: &str) -> Option<()> {
    if let Some(declaration) = line.strip_prefix(':') {
        let mut words = declaration.split_whitespace();
        let name = words.next()?;
        let policy = words.next()?;
        let base = if policy == "-" { None } else { Some(base(&table.name, name, policy)?) };
        table.chains.insert(name.to_owned(), Chain { base, rules: Vec::new() });
        return Some(());
    }
    let without_counters = if line.starts_with('[') { line.split_once("] ")?.1 } else { line };
    let rule = without_counters.strip_prefix("-A ")?;
    let (chain, text) = rule.split_once(' ').unwrap_or((rule, ""));
    let steps = steps(text, table);
    let rules = &mut table.chains.get_mut(chain)?.rules;
    rules.push(ChainRule {
        number: rules.len() as u64 + 1,
        text: text.to_owned(),
        steps,
        is_from_nft: false,
        is_native: false,
    });
    Some(())
}

fn base(table: &str, chain: &str, policy: &str) -> Option<BaseChain> {
    let priority = match table {
        "raw" => -300,
        "mangle" => -150,
        "nat" if matches!(chain, "PREROUTING" | "OUTPUT") => -100,
        "nat" => 100,
        "filter" => 0,
        "security" => 50,
        _ => return None,
    };
    let hook = Hook::named(chain)?;
    let applies = Match::Always(Truth::Yes);
    Some(BaseChain { hook, priority, is_nat: table == "nat", drops_by_policy: policy == "DROP", applies })
}

fn steps(rule: &str, table: &Table) -> Vec<Step> {
    let options = options::split(rule);
    let jump = options.iter().position(|option| matches!(option.name, "-j" | "-g")).unwrap_or(options.len());
    let (conditions, target) = options.split_at(jump);
    let mut steps: Vec<_> = matches::conditions(conditions).into_iter().map(Step::Match).collect();
    steps.extend(target::steps(target, table));
    steps
}
