//! Jinja, with Ansible itself as the judge.

use serde_json::{Value, json};

use crate::against_ansible::run_on;
use crate::read_files;

const HOSTS: &str = "[rack]\nn1.example\nn2 ip=192.0.2.2 zone=b\nn3 ip=192.0.2.3\n[gpu]\nn1.example";
const VARIABLES: &str = "
model: A100
count: 3
flag: 'yes'
nothing:
words: [b, a, [c, a]]
base: {a: 1, deep: {x: 1}}
over: {b: '{{ model }}', deep: {y: 2}}
lacking: '{{ absent }}'
raw: !unsafe '{{ model }}'
secret: hunter2
";

const CASES: [(&str, &str); 44] = [
    ("{{ model | lower }}-{{ count + 1 }}", "a100-4"),
    ("{% if absent is defined %}a{% elif count > 2 %}b{% endif %}", "b"),
    ("{% if flag | bool %}\nx{% endif %}{# note #}", "x"),
    ("{{ 'no' | bool }}", "False"),
    ("a{{ nothing }}b{{ 'c' if false }}", "ab"),
    ("{{ absent.key['more'] | default('d') }}", "d"),
    ("{{ base.absent.key is defined }}", "False"),
    ("{{ hostvars['gone'].ip | default(model) | default(absent) }}", "A100"),
    ("{{ lacking | default('d') }}", "d"),
    ("{{ '' | default('d', boolean=true) }}", "d"),
    ("{{ ('gpu' in group_names) | ternary('g', absent) }}", "g"),
    ("{{ group_names | join('.') }}", "gpu.rack"),
    ("{{ groups['rack'].index('n3') }}{{ groups.rack[-1] }}{{ groups.all | length }}", "2n33"),
    ("{{ hostvars[groups['rack'][1]]['ip'] }}", "192.0.2.2"),
    ("{{ groups.rack[1:] | map('extract', hostvars, 'ip') | join(',') }}", "192.0.2.2,192.0.2.3"),
    (
        "{{ groups.rack | map('extract', hostvars) | selectattr('zone', 'defined') | map(attribute='ip') | first }}",
        "192.0.2.2",
    ),
    ("{{ hostvars['n3'].get('zone', 'z') }}{{ 'zone' in hostvars['n3'] }}", "zFalse"),
    (r"{{ inventory_hostname | regex_replace('^n(\d+)\.(?P<d>.*)$', '\g<d>-\1') }}", "example-1"),
    (r"{{ model | regex_search('\d+') }}{{ model | regex_search('a(.)', '\1', ignorecase=true) | first }}", "1001"),
    (r"{{ 'a1b22' | regex_findall('\d+') | join('-') }}", "1-22"),
    ("{{ model is match('1') }}{{ model is search('1') }}", "FalseTrue"),
    ("{{ 'v1.10.0' is version('v1.9', '>=') }}", "True"),
    ("{{ words | flatten | unique | sort | join }}", "abc"),
    ("{{ [1, 2, 3] | difference([2]) | union([4]) | intersect([4, 1]) | sort | join }}", "14"),
    ("{{ (base | combine(over, recursive=true)).deep | length }}{{ (base | combine(over)).b }}", "2A100"),
    ("{{ (over | dict2items | items2dict).b }}", "A100"),
    ("{% for key, value in base.items() if key != 'deep' %}{{ key }}={{ value }}{% endfor %}", "a=1"),
    ("{{ inventory_hostname.split('.')[0].upper() }}", "N1"),
    ("{{ '%s-%02d' | format(model, count) }}", "A100-03"),
    ("{{ model | b64encode }}{{ 'eA==' | b64decode }}", "QTEwMA==x"),
    ("{{ ('{\"a\": [5]}' | from_json).a[0] }}", "5"),
    ("{{ '/a/b' | dirname }}{{ '/a/b' | basename }}", "/ab"),
    ("{{ 'a b' | quote }}", "'a b'"),
    ("{{ inventory_file | basename }}{{ inventory_dir == inventory_file | dirname }}", "hostsTrue"),
    ("x{{ raw }}", "x{{ model }}"),
    ("{{ lookup('vars', 'mo' ~ 'del') }}{{ lookup('vars', 'absent', default='d') }}", "A100d"),
    ("{{ lookup('env', 'NO_SUCH_VARIABLE') | default('d', true) }}", "d"),
    ("{{ model | ansible.builtin.regex_replace('A') }}", "100"),
    ("{{ model | mandatory }}", "A100"),
    ("{{ '7' | int * 2 }}.{{ 7 // 2 }}.{{ 7 / 2 }}", "14.3.3.5"),
    (
        "{% set n = namespace(sum=0) %}{% for i in range(900) %}{% set n.sum = n.sum + i %}{% endfor %}{{ n.sum }}",
        "404550",
    ),
    ("{{ ['a'] is subset(['a', 'b']) }}{{ words is contains('b') }}", "TrueTrue"),
    ("{{ 'a' if nothing is none and model is truthy else 'b' }}", "a"),
    ("{{ model | replace('A', 'B') | trim }}", "B100"),
];

fn files(labels: &Value) -> [(&'static str, String); 3] {
    let own = json!({"node_labels": labels}).to_string();
    [("hosts", HOSTS.into()), ("group_vars/all.yml", VARIABLES.into()), ("host_vars/n1.example.json", own)]
}

fn labels(labels: &Value) -> Result<Vec<(String, String)>, String> {
    read_files(&files(labels)).map(|mut inventory| inventory.hosts.remove(0).labels)
}

fn render(template: &str) -> Result<String, String> {
    labels(&json!({"k": template})).map(|mut labels| labels.remove(0).1)
}

#[test]
fn templates_give_what_ansible_gives() {
    let wrong = CASES.iter().map(|(template, expected)| (template, expected, render(template)));
    let wrong: Vec<_> = wrong.filter(|(_, expected, found)| found.as_deref() != Ok(expected)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");

    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files(&CASES.iter().map(|(template, _)| json!(template)).collect()) {
        let path = directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    // The debug module connects to nothing.
    let arguments = ["n1.example", "-m", "debug", "-a", "var=node_labels"];
    let Some(output) = run_on("ansible", &directory.path().join("hosts"), &arguments) else { return };
    let theirs: Value = serde_json::from_str(output.split_once("=>").unwrap().1).unwrap();
    for (index, (template, expected)) in CASES.iter().enumerate() {
        let spelled = match &theirs["node_labels"][index] {
            Value::String(text) => text.clone(),
            Value::Bool(true) => "True".to_owned(),
            Value::Bool(false) => "False".to_owned(),
            other => other.to_string(),
        };
        assert_eq!(spelled, *expected, "{template}: {theirs}");
    }
}

#[test]
fn a_template_can_give_a_whole_mapping() {
    for template in [
        "{{ {'a': model} }}",
        "{{ {'a': 'x', 'b': omit} | combine({'a': model}) }}\n",
        "{% if count %}{'a': '{{ model }}'}{% else %}{}{% endif %}",
    ] {
        assert_eq!(labels(&json!(template)).unwrap(), [("a".to_owned(), "A100".to_owned())], "{template}");
    }
}

/// These filters are in the collection ansible.utils, so ansible-core cannot be asked.
#[test]
fn address_filters_compute_addresses() {
    for (template, expected) in [
        ("{{ '192.0.2.9/24' | ansible.utils.ipaddr('address') }}", "192.0.2.9"),
        ("{{ '192.0.2.0/24' | ipaddr(count) }}", "192.0.2.3/24"),
        ("{{ '192.0.2.0/24' | nthhost(-2) }}", "192.0.2.254"),
        ("{{ '2001:db8::ffff' | ipmath(1) }}", "2001:db8::1:0"),
        ("{{ model | ipaddr }}", "False"),
    ] {
        assert_eq!(render(template).as_deref(), Ok(expected));
    }
}

#[test]
fn an_undefined_value_is_an_error_that_quotes_no_value() {
    for (template, problem) in [
        ("{{ 'a' ~ absent }}", "needs absent"),
        ("{{ absent | lower | default('d') }}", "needs absent"),
        ("{{ 'a' if absent == 1 else 'b' }}", "needs absent"),
        ("{% if absent %}a{% endif %}", "needs absent"),
        ("{{ gone.x | default('d') }}{{ absent != 1 }}", "needs absent"),
        ("{{ [model, absent] | join }}", "needs absent"),
        ("{{ [model, absent] | length }}{{ lacking }}", "needs absent"),
        ("{{ groups.rack | map('extract', hostvars, 'zone') | join }}", "needs zone"),
        ("{{ base.absent }}", "needs the key absent"),
        ("{{ base[secret] }}", "needs a key"),
        ("{{ hostvars[secret].ip }}", "needs a host"),
        ("{{ vars[secret] }}", "computed name"),
        ("{{ vars['ansible_' ~ secret] }}", "computed name"),
        ("{{ ansible_hostname is defined }}", "needs ansible_hostname, which Ansible sets only while it runs"),
        ("{{ secret | password_hash }}", "the Jinja filter password_hash"),
        ("{{ words | select(secret) | list }}", "Jinja test"),
        ("{{ secret + 1 }}", "template that fails"),
        ("{{ model | regex_replace(secret ~ '(') }}", "regular expression"),
        ("{{ lookup('file', secret) }}", "lookup other than"),
        ("{{ lookup('env', 'JOINCTL_SSH_PASSWORD') }}", "holds secrets"),
        ("{% include 'hunter2' %}", "syntax error"),
        ("{{ 'hunter2' ", "syntax error"),
        ("{{ hostvars['n2'] }}", "all the variables of a host"),
        ("{{ 'x' * 20000 }}", "longer than"),
        ("{{ 'x' * 99999999 }}", "too much work"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "too much work"),
        ("{% set n = namespace(x=1) %}{% for a in range(9000) %}{% set n.x = [n.x] %}{% endfor %}{{ n.x }}", ""),
        ("{{ node_labels.k }}", "refers to itself"),
    ] {
        let error = render(template).expect_err(template);
        let names_location = error.starts_with("host_vars/n1.example.json:1: node_labels of n1.example ");
        assert!(names_location && error.contains(problem) && !error.contains("hunter2"), "{template}: {error}");
    }
}

#[test]
fn a_long_expression_does_not_overflow_the_stack() {
    let result = render(&format!("{{{{ count{} }}}}", "+1".repeat(8000)));
    assert!(result.as_deref().map_or_else(|error| error.contains("syntax error"), |sum| sum == "8003"), "{result:?}");
}
