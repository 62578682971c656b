//! Many hosts at once, from an inventory.

use joinctl_lab::{ClusterChange, Host, Outcome, cp1};
use serde_json::{Value, json};

fn report(outcome: &Outcome) -> Value {
    serde_json::from_str(&outcome.stdout).unwrap()
}

fn logins_on_cp1() -> String {
    cp1("journalctl -q -u ssh | grep -c Accepted || true")
}

/// Those that are open now, on all the Nodes.
fn node_watches(host: &Host) -> u32 {
    let count = r#"kubectl get --raw /metrics | awk '/^apiserver_longrunning_requests.*resource="nodes".*scope="cluster".*verb="WATCH"/ { n += $NF } END { print n + 0 }'"#;
    host.desk(count).parse().unwrap()
}

#[test]
fn a_kubespray_inventory_joins_through_its_bastion_and_a_rerun_retries_only_what_failed() {
    let _alone = ClusterChange::none();
    let [bastion, one, two, late] = [(); 4].map(|()| Host::boot());
    for host in [&one, &two, &late] {
        host.filter("to", "ip saddr 192.0.2.2 tcp dport 22 drop");
    }
    late.filter("from", "tcp dport 6443 drop");
    one.desk(&format!(
        "mkdir -p $T/group_vars $T/host_vars
        cat >$T/hosts.ini <<END
[all]
cp1 ansible_host=192.0.2.10
$N-a ansible_host=$IP ip=$IP
{} ansible_host={}
{}
dead ansible_host=$SPARE

[bastion]
bastion ansible_host={} ansible_user=ops

[kube-master]
cp1

[kube_node]
$N-a
{0}
{2}
dead
END
        echo 'node_labels: {{tier: web, node-role.kubernetes.io/edge: \"\"}}' >$T/group_vars/kube_node.yml
        echo 'node_taints: [\"gpu=yes:NoSchedule\"]' >$T/host_vars/$N-a.yml",
        two.name, two.ip, late.name, bastion.ip
    ));
    let (logins, watches) = (logins_on_cp1(), node_watches(&one));
    let mut adding = one.spawn("joinctl add -i $T/hosts.ini --limit kube_node -o json");
    let most_watches = std::iter::from_fn(|| adding.is_running().then(|| node_watches(&one))).take(2000).max();
    let first = adding.finish();
    let statuses: Vec<_> = first.exits(1).hosts().iter().map(|host| host["status"].clone()).collect();
    assert_eq!(statuses, ["ready", "ready", "broken", "broken"], "{first}");
    assert_eq!(logins_on_cp1(), logins, "adding workers logged in to another node");
    assert_eq!(bastion.sh("journalctl -q -u ssh | grep -c Accepted"), "1");
    assert_eq!(most_watches, Some(watches + 1));
    one.assert_works_as("$N-a");
    let node: Value = serde_json::from_str(&one.desk("kubectl get node $N-a -o json")).unwrap();
    assert_eq!(node["spec"]["taints"], json!([{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]));
    assert_eq!(two.node()["metadata"]["labels"]["node-role.kubernetes.io/edge"], "");

    late.unfilter();
    let before = two.snapshot();
    let again = one.run("joinctl add -i $T/hosts.ini --limit 'all:!dead' -o json");
    let changed: Vec<_> = again
        .exits(0)
        .hosts()
        .iter()
        .filter(|host| !host["steps"].is_null())
        .map(|host| host["host"].clone())
        .collect();
    assert_eq!(changed, [late.name.as_str()]);
    before.assert_unchanged();

    one.run("joinctl dump -i $T/hosts.ini --limit 'kube_node:!dead' -f $T/b.tar.gz").exits(0);
    assert_eq!(one.run("joinctl why --from $T/b.tar.gz -o json").hosts().len(), 3);
    one.run("joinctl remove -i $T/hosts.ini --yes").exits(2).says("--limit");
    one.run(&format!("joinctl remove -i $T/hosts.ini --limit {},{} --parallel 2 --yes", two.name, late.name))
        .exits(0)
        .says("2 hosts");
    assert!(!two.has_node() && !late.has_node());
}

#[test]
fn the_summary_groups_hosts_by_cause_and_a_terminal_shows_one_total() {
    let [one, two] = [(); 2].map(|()| Host::boot());
    one.filter("from", "tcp dport 6443 drop");
    two.filter("from", "tcp dport 6443 drop");
    one.desk(&format!(
        "printf '[kube_node]\\na[1:4] ansible_host=%s\\nb[1:3] ansible_host={}\\n' $IP >$T/hosts",
        two.ip
    ));
    let shown = one.spawn_on_terminal("joinctl why -i $T/hosts --parallel 7").finish();
    shown.exits(1).says("0 of 7 hosts done").says("a1: collecting facts");
    let rows = shown.stdout.split("hosts done").map(|frame| frame.matches(": collecting facts").count());
    assert_eq!(rows.max(), Some(5), "{shown}");
    shown.says("7 hosts, all in 192.0.2.0/24: api filtered (a1, a2, a3, a4, b1 and 2 more)");
    assert_eq!(shown.stdout.matches("cannot reach the API server").count(), 1, "{shown}");
    let group = &report(&one.run("joinctl why -i $T/hosts --limit 'b*' -o json"))["groups"][0];
    assert_eq!((&group["cause"], &group["hosts"]), (&json!("net.filtered"), &json!(["b1", "b2", "b3"])));
}

#[test]
fn a_host_that_hangs_delays_no_other() {
    let [stuck, quick] = [(); 2].map(|()| Host::boot());
    stuck.sh("systemd-run -q -u locker python3 -c \"import fcntl, time; f = open('/var/lib/dpkg/lock-frontend', 'w'); fcntl.lockf(f, fcntl.LOCK_EX); time.sleep(600)\"; sleep 1");
    let mut adding = stuck.spawn(&format!("joinctl add $N {} -o json", quick.name));
    quick.desk_until("kubectl wait --for condition=Ready node/$N --timeout 10s");
    assert!(adding.is_running() && !stuck.has_node());
    stuck.sh("systemctl stop locker");
    assert_eq!(adding.finish().exits(0).hosts().len(), 2);
}

#[test]
fn hosts_with_firewalls_that_join_together_let_each_other_in() {
    let [one, two] = [(); 2].map(|()| Host::boot());
    for host in [&one, &two] {
        host.install("ufw");
        host.sh("ufw allow 22/tcp; ufw --force enable");
    }
    one.run(&format!("joinctl add $N {}", two.name)).exits(0);
    assert!(one.sh("ufw status").contains(&two.ip) && two.sh("ufw status").contains(&one.ip));
}

#[test]
fn a_bad_line_is_named_and_nothing_starts() {
    let host = Host::boot();
    let before = host.snapshot();
    host.desk("printf '[kube_node]\\n%s\\nother ansible_port=many\\n' $N >$T/a.ini; printf '[kube_node]\\n%s\\nother node_taints=\"[\\\\\"gpu\\\\\"]\"\\n' $N >$T/b.ini");
    host.run("joinctl add -i $T/a.ini").exits(2).says("a.ini:3");
    host.run("joinctl add -i $T/b.ini").exits(2).says("b.ini:3").says("NoSchedule");
    before.assert_unchanged();
}
