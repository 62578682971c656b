//! Whatever a host, a cluster or a damaged bundle supplies, nothing panics.

use joinctl_core::diagnose::{diagnose, next_probes, probe_scripts};
use joinctl_core::plan;
use joinctl_model::facts::host::{Host, Section};
use joinctl_model::facts::{Facts, Intent};
use joinctl_model::spec::{Egress, NodeSpec, Role};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

use crate::faults::is_actionable;
use crate::store::FAULTS;

fn any_fault() -> impl Strategy<Value = &'static str> {
    prop::sample::select(FAULTS.iter().map(|fault| fault.name.as_str()).collect::<Vec<_>>())
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Cuts and splices strings, and pushes numbers to their ends.
fn damage(value: &mut Value, junk: &str, dice: &mut impl Iterator<Item = usize>) {
    let roll = dice.next().unwrap_or(1);
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|field| damage(field, junk, dice)),
        Value::Array(items) => items.iter_mut().for_each(|item| damage(item, junk, dice)),
        Value::String(text) if text.contains([' ', '\n']) && roll.is_multiple_of(3) => {
            let at = text.floor_char_boundary(roll % text.len());
            text.replace_range(at..if roll.is_multiple_of(2) { text.len() } else { at }, junk);
        }
        Value::Number(number) if number.as_i64() > Some(1 << 30) && roll.is_multiple_of(5) => *value = i64::MAX.into(),
        _ => {}
    }
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn damaged_facts(name in any_fault(), junk in "[ \n=:/.\"é0-9a-z\\[{-]{0,30}", dice in prop::collection::vec(any::<usize>(), 97)) {
        let mut value = serde_json::to_value(crate::facts(name)).unwrap();
        damage(&mut value, &junk, &mut dice.into_iter().cycle());
        let facts: Facts = serde_json::from_value(value).unwrap();
        for finding in diagnose(&facts).blockers() {
            prop_assert!(is_actionable(finding), "{finding:#?}");
        }
        next_probes(&facts).iter().chain(facts.probe_results.iter().map(|(question, _)| question)).for_each(|question| drop(probe_scripts::read(question, &junk)));
        drop((plan::add(&facts), plan::remove(&facts, &plan::RemoveOptions::default())));
        let mut facts = facts;
        let egress = Egress { offline: true, ..Egress::default() };
        facts.intent = Intent::to_add(crate::request(NodeSpec { role: Role::ControlPlane, egress, ..NodeSpec::default() }));
        facts.intent.request.options.upgrade = true;
        drop((next_probes(&facts), plan::add(&facts)));
    }

    #[test]
    fn garbled_output_does_not_spoil_an_earlier_section(
        parts in prop::collection::vec("\n@@joinctl (files|basics|lock)\n|\n@@joinctl-end|\n==> /a <==\n|.{0,9}", 0..12),
    ) {
        let output = format!("@@joinctl paths\n/etc/a\n@@joinctl-end\n@@joinctl lock\n{}", parts.concat());
        let host = Host::from_output(&output);
        prop_assert_eq!(host.section(Section::Paths), Some("/etc/a"));
    }

    #[test]
    fn output_that_was_cut_short_gives_all_of_the_files_or_none(
        files in prop::collection::btree_map("/[a-z/. ]{1,9}", "[a-z=<>é \n]{0,20}", 1..4),
        cut in any::<prop::sample::Index>(),
    ) {
        let listing: Vec<String> = files.iter().map(|(path, text)| format!("==> {path} <==\n{text}")).collect();
        let output = format!("@@joinctl files\n{}\n@@joinctl-end", listing.join("\n"));
        prop_assert_eq!(Host::from_output(&output).files, files);

        let start = &output[..output.floor_char_boundary(cut.index(output.len()))];
        prop_assert!(Host::from_output(start).files.is_empty(), "{start:?}");
    }
}
