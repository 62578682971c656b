//! Properties of each parser.

use proptest::prelude::*;

use crate::error::{Error, Location};
use crate::value::{Kind, python, yaml};
use crate::{Inventory, files, format, host_name, ssh_args, text, tree};

fn read(text: &str) -> Result<Inventory, Error> {
    let mut tree = tree::Tree::new();
    let location = Location::named("hosts");
    format::read(text, "", &location, &mut tree)?;
    let inventory = Inventory::resolve(tree, Vec::new(), files::Reader::default())?;
    inventory.hosts.iter().find_map(|host| host.fault().cloned()).map_or(Ok(inventory), Err)
}

/// Text made of a grammar's own pieces, which gets further into a parser than random characters do.
fn token_sequence(pieces: &'static str) -> impl Strategy<Value = String> {
    let piece = prop_oneof![
        12 => prop::sample::select(pieces.split('¦').map(str::to_owned).collect::<Vec<_>>()),
        1 => any::<char>().prop_map(String::from),
    ];
    prop::collection::vec(piece, 0..14).prop_map(|pieces| pieces.concat())
}

fn parses_or_names_location(text: &str) -> bool {
    read(text).map_or_else(
        |error| error.to_string().starts_with("hosts:"),
        |inventory| inventory.hosts.iter().all(|host| host_name::is_host(&host.name)),
    )
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_bytes(bytes: Vec<u8>) {
        if let Ok(text) = text::decode(&bytes) {
            prop_assert!(parses_or_names_location(&text));
        }
    }

    #[test]
    fn any_list(text in token_sequence("a¦é¦1¦@¦:¦::¦[¦]¦[1:3]¦[a:c:2]¦\n¦#¦%¦ssh://")) {
        prop_assert!(parses_or_names_location(&text));
    }

    #[test]
    fn any_ini(text in token_sequence("\n[a]\n¦\n[b:children]\n¦\n[a:vars]\n¦\n[all:children]\n¦a\n¦b\n¦h¦ ip=¦'¦\"¦\\¦#¦=")) {
        let text = format!("[a]\n{text}");
        prop_assert!(parses_or_names_location(&text));
    }

    #[test]
    fn any_yaml(text in token_sequence("a: ¦hosts: ¦children: ¦vars: ¦\n¦\n  ¦\n    ¦{¦}¦[¦]¦,¦&x ¦*x ¦<<: ¦!unsafe ¦- ¦h")) {
        let text = format!("---\n{text}");
        prop_assert!(parses_or_names_location(&text));
    }

    #[test]
    fn any_literal_or_template(text in token_sequence("{{¦}}¦{¦}¦[¦]¦(¦)¦'¦\"¦\\¦:¦,¦ ¦v¦ip¦1¦.¦|d(¦hostvars¦True¦{% if ¦ %}¦{% endif %}¦|combine(¦|regex_replace(¦ is defined¦groups¦~¦*")) {
        for text in [format!("{{{{ {text} }}}}"), text] {
            let text = format!("h\n[all:vars]\nv=[1]\nip={text}");
            prop_assert!(parses_or_names_location(&text));
        }
    }

    #[test]
    fn any_ssh_arguments(text in token_sequence("-J¦-o¦ -W %h:%p ¦-p¦-¦ ¦ProxyCommand=¦'ssh ¦'¦a¦é¦@¦:¦,¦[¦]¦2")) {
        let mut ssh = ssh_args::SshArgs::default();
        if ssh.read(&text).is_ok() {
            prop_assert!(ssh.jump.is_none_or(|jump| !jump.starts_with('-') && !jump.contains(' ')));
        }
    }

    #[test]
    fn any_pattern(pattern in token_sequence("a¦h1¦all¦!¦&¦~¦*¦?¦[¦]¦-¦1¦:¦,¦(¦ ¦é").prop_filter("a file", |p| !p.contains('@'))) {
        if let Ok(hosts) = read("[a]\nh[1:3]").unwrap().limit(&pattern) {
            prop_assert!(!hosts.is_empty() && hosts.is_sorted_by(|left, right| left.name < right.name));
        }
    }

    #[test]
    fn a_range_counts_in_steps(first in 0..99usize, length in 0..99usize, step in 1..9usize, port in 1..=u16::MAX) {
        let (names, found) = host_name::expand(&format!("n[{first:03}:{:03}:{step}]:{port}", first + length)).unwrap();
        prop_assert_eq!((names.len(), &names[0], found), (length / step + 1, &format!("n{first:03}"), Some(port)));
    }

    #[test]
    fn json_text_survives(text in "[ -~é😀]*") {
        let json = serde_json::json!({"k": text}).to_string();
        let location = Location::named("hosts");
        for value in [python::parse(&json, &location), yaml::parse(&json, &location).unwrap()] {
            let map = value.as_map("it").unwrap();
            prop_assert!(matches!(&map["k"].kind, Kind::Text(found) if **found == text));
        }
    }
}
