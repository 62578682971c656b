//! Pools in the lab's real OpenStack.

use joinctl_lab::{Host, OpenStack, ROOT, desk, kubectl, router, run, spawn, wait_for};
use serde_json::{Value, json};

use super::{
    WEB_PODS_READY, alone, apply, assert_cluster_is_clean, deploy, items, name, nodes, tokens, until_prints, watch,
};

const DELETE: &str = "joinctl pool delete web --yes -o json";

/// `changes` go over a template that works.
fn spec(replicas: u32, changes: Value) -> Value {
    let mut template = json!({"cloud": "proxied", "flavor": "small", "image": "debian-13", "network": "private", "keyPair": "desk", "securityGroups": ["nodes"]});
    template.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    json!({"replicas": replicas, "openstack": template})
}

#[test]
fn a_pool_is_made_replaced_within_its_budget_and_deleted_without_a_trace() {
    let _alone = alone();
    let cloud = OpenStack::start();
    {
        let mut faults = cloud.proxy.state();
        (faults.pages, faults.throttles, faults.expiries) = (true, 2, 1);
    }
    cloud.shell("openstack server group show spread || openstack --os-compute-api-version 2.15 server group create --policy soft-anti-affinity spread");
    let mut spec =
        spec(2, json!({"floatingIpPool": "public", "zone": "nova", "serverGroup": "spread", "configDrive": true}));
    spec["node"] = json!({"labels": {"node-role.kubernetes.io/worker": ""}});
    run(&apply("web", &spec)).exits(0).says("2 of 2 machines Ready");
    assert_eq!((cloud.counts(), tokens()), ([2, 2, 2], 0));
    let (first, servers) = (nodes(), cloud.servers());
    for node in &first {
        let server = servers.iter().find(|server| server["name"] == name(node)).unwrap();
        assert_eq!(node["spec"]["providerID"], format!("openstack:///{}", server["id"].as_str().unwrap()));
        assert_eq!(node["metadata"]["labels"]["node-role.kubernetes.io/worker"], "");
        assert_eq!(node["metadata"]["labels"]["node.kubernetes.io/instance-type"], "small");
    }
    let stranger = name(&first[0]);
    cloud.shell(&format!("openstack server create --flavor gpu --image debian-13 --network private --property joinctl-machine=other {stranger}"));

    cloud.proxy.state().pages = false;
    deploy(2);
    until_prints(WEB_PODS_READY, "2");
    desk("kubectl create pdb web --selector lab-pools --min-available 2; kubectl label pdb web lab-pools=web");
    spec["node"]["labels"]["tier"] = json!("new");
    run(&format!("{} --wait-timeout 10s", apply("web", &spec))).exits(1).says("disruption budget");
    assert_eq!((nodes().len(), desk(WEB_PODS_READY)), (3, "2".to_owned()));
    kubectl("patch pdb web -p '{\"spec\": {\"minAvailable\": 1}}'");
    run(&apply("web", &spec)).exits(0);
    assert_eq!(items("node -l tier=new").len(), 2);
    assert!(nodes().iter().all(|node| first.iter().all(|old| name(old) != name(node))));

    kubectl("delete pdb web");
    run(DELETE).exits(0).says("is deleted");
    assert_cluster_is_clean();
    assert_eq!((cloud.counts(), cloud.servers()[0]["name"].as_str()), ([1, 0, 0], Some(stranger.as_str())));
}

/// Kills each run after its first call that changes the cloud. Returns how many were killed.
fn kill_after_each_call(cloud: &OpenStack, line: &str) -> usize {
    (0..20)
        .find(|_| {
            let mut running = spawn(line);
            cloud.proxy.state().victim = Some(running.id());
            let outcome = running.finish();
            cloud.proxy.state().victim = None;
            outcome.code.is_some() && outcome.exits(0).code.is_some()
        })
        .expect("it never finished")
}

#[test]
fn a_kill_after_each_call_and_lost_replies_end_in_exactly_the_machines_asked_for() {
    let _alone = alone();
    let cloud = OpenStack::start();
    let line = apply("web", &spec(1, json!({"floatingIpPool": "public"})));
    assert_eq!(kill_after_each_call(&cloud, &line), 3);
    assert_eq!((cloud.counts(), nodes().len(), tokens()), ([1, 1, 1], 1, 0));
    assert_eq!(kill_after_each_call(&cloud, DELETE), 3);
    assert_eq!(cloud.counts(), [0; 3]);
    assert_cluster_is_clean();

    cloud.proxy.state().loses_replies = true;
    run(&apply("web", &spec(2, json!({"floatingIpPool": "public"})))).exits(0);
    assert_eq!((cloud.counts(), nodes().len(), tokens()), ([2, 2, 2], 2, 0));
    run(DELETE).exits(0);
    assert_eq!(cloud.counts(), [0; 3]);
    assert_cluster_is_clean();
}

#[test]
fn what_can_be_known_is_refused_before_anything_is_made() {
    let _alone = alone();
    let cloud = OpenStack::start();
    let refused = |changes: Value, cause: &str| run(&apply("web", &spec(3, changes))).blocked_by(cause);
    refused(json!({"flavor": "smal"}), "cloud.template-invalid").says("spec.openstack.flavor").says("small");
    refused(json!({"keyPair": "nobody"}), "cloud.template-invalid").says("spec.openstack.keyPair");
    refused(json!({"floatingIpPool": "private"}), "cloud.template-invalid").says("not an external network");
    refused(json!({"bootVolume": {"size": 20}}), "cloud.template-invalid").says("spec.openstack.bootVolume");
    refused(json!({"cloud": "prod"}), "cloud.permission-denied").says("there is no cloud called prod");
    cloud.limit_cores(5);
    refused(json!({}), "cloud.quota-exceeded").says("has room for 2").says("--cores 6");
    cloud.limit_cores(20);
    cloud.shell(
        "openstack network show inner || { openstack network create inner
        openstack subnet create inner --network inner --subnet-range 198.51.100.0/24 --allocation-pool start=198.51.100.80,end=198.51.100.99; }
        openstack security group delete closed || true; openstack security group create closed",
    );
    refused(json!({"network": "inner"}), "net.no-route").says("openstack router add subnet");
    let closed = refused(json!({"securityGroups": ["closed"]}), "net.filtered");
    cloud.shell(closed.on_link("kubelet").0["fix"][0]["command"].as_str().unwrap());
    run(&format!("{} --dry-run", apply("web", &spec(3, json!({"securityGroups": ["closed"]})))))
        .exits(0)
        .says("Make 3 machines")
        .says("pod traffic");
    cloud.proxy.state().is_down = true;
    refused(json!({}), "cloud.unreachable");
    assert_eq!((cloud.counts(), desk("kubectl get crd -o name | grep joinctl || true")), ([0; 3], String::new()));
}

#[test]
fn a_machine_that_fails_says_why_and_the_same_cause_twice_pauses_the_pool() {
    let _alone = alone();
    let cloud = OpenStack::start();
    run(&apply("web", &spec(1, json!({"flavor": "gpu"}))))
        .exits(1)
        .says("machine.not-provisioned")
        .says("No valid host")
        .says("paused");
    assert_eq!((cloud.counts(), tokens()), ([0; 3], 0));
    assert_eq!(
        kubectl("get poolmachines -o jsonpath='{..status.finding.cause}'"),
        "machine.not-provisioned machine.not-provisioned"
    );
    assert!(kubectl("describe pool web").contains("No valid host"));

    run(&apply("web", &spec(2, json!({"os": "ubuntu-24.04"}))))
        .exits(1)
        .says("planned for ubuntu-24.04")
        .says("paused");
    assert_eq!((cloud.counts(), tokens()), ([0; 3], 0));

    // Nothing is on the console while kubeadm waits, so this takes a login, with the console's host key.
    router(
        "nft 'add table bridge cut; add chain bridge cut c { type filter hook prerouting priority 0; }; add rule bridge cut c ip saddr 192.0.2.50-192.0.2.74 tcp dport 6443 drop'",
    );
    let cut_off = run(&apply("web", &spec(2, json!({}))));
    router("nft delete table bridge cut");
    cut_off.exits(1).says("net.filtered").says("6443").says("paused").never_says("host key");
    assert_eq!((cloud.counts(), tokens()), ([0; 3], 0));
}

#[test]
fn an_outage_loses_no_machine_and_watch_autoscales_and_repairs() {
    let _alone = alone();
    let cloud = OpenStack::start();
    let mut spec = spec(0, json!({}));
    spec["replicas"] = Value::Null;
    spec["autoscale"] = json!({"min": 1, "max": 3, "idleFor": "5s"});
    spec["repair"] = json!({"after": "5s"});
    let mut applying = spawn(&apply("web", &spec));
    applying.expect("made, as openstack:");
    cloud.proxy.state().is_down = true;
    applying.finish().exits(0);
    let first = name(&nodes()[0]);

    let (_granted, line) = watch();
    let mut watch = spawn(&line);
    deploy(2);
    until_prints("kubectl get pool web -o jsonpath='{.status.cause}'", "cloud.unreachable");
    assert_eq!(nodes().iter().map(name).collect::<Vec<_>>(), [first.as_str()]);
    cloud.proxy.state().is_down = false;
    until_prints(WEB_PODS_READY, "2");
    assert_eq!(cloud.counts(), [2, 2, 0]);

    let stopped = cloud.servers().into_iter().find(|server| server["name"] == first).unwrap();
    cloud.call(
        &format!("POST /compute/v2.1/servers/{}/action", stopped["id"].as_str().unwrap()),
        json!({"os-stop": null}),
    );
    until_prints(
        &format!("kubectl get poolmachine {first} -o jsonpath='{{.status.phase}} {{.status.finding.cause}}'"),
        "Failed host.down",
    );
    until_prints("kubectl get pod -l lab-pools --field-selector status.phase=Running -o name | wc -l", "2");
    deploy(0);
    wait_for("one machine to be left", || {
        Some(cloud.counts()).filter(|counts| *counts == [1, 1, 0]).ok_or(String::new())
    });

    kubectl("delete pool web --wait=false");
    until_prints("kubectl get pools -o name", "");
    assert_eq!(cloud.counts(), [0; 3]);
    assert_cluster_is_clean();
    watch.signal("TERM").finish().exits(0).never_says("forbidden");
}

#[test]
fn create_makes_the_vms_and_the_cluster_through_a_bastion_and_finishes_after_a_kill() {
    let _alone = alone();
    let cloud = OpenStack::start();
    let bastion = Host::boot();
    cloud.shell(
        "openstack security group show inside || { openstack security group create inside
        openstack security group rule create inside --protocol tcp --remote-ip 192.0.2.96/27 --dst-port 22
        openstack security group rule create inside --protocol tcp --remote-ip 192.0.2.128/26 --dst-port 22; }",
    );
    apply("web", &spec(5, json!({"securityGroups": ["default", "inside"]})));
    let line = format!(
        "joinctl create --pool ~/web.json --control-plane 3 --workers 2 -J $N --kubeconfig $T/config \
        --kubeadm-config {ROOT}/lab/files/created.yaml --cni {ROOT}/lab/files/overlay.yaml"
    );
    bastion.run(&format!("{line} --dry-run")).exits(0).says("Make web-cp1, web-cp2, web-cp3");
    assert_eq!(cloud.counts(), [0; 3]);
    bastion.spawn(&line).expect("web-cp1: [packages]").signal("KILL").finish();
    let mut running = bastion.spawn(&line);
    running
        .expect("using the VM that an earlier run made")
        .expect("web-cp2: [record]")
        .expect("web-cp3: [record]")
        .expect("made, as");
    running.finish().exits(0).says("2 of 2 machines Ready");
    assert_eq!(cloud.counts(), [5, 5, 0]);
    let server = cloud.servers().into_iter().find(|server| server["name"] == "web-cp1").unwrap();
    // The desk itself cannot reach this API server.
    let host = OpenStack::host_of(&server);
    let script = format!(
        "nsenter --net=/run/netns/${{JOINCTL_LAB_PREFIX:-jl-}}{host} kubectl --kubeconfig $T/config get nodes -o json"
    );
    let ready = "jq '[.items[] | select((.spec.providerID | startswith(\"openstack:///\")) and any(.status.conditions[]; .type == \"Ready\" and .status == \"True\"))] | length'";
    assert_eq!(bastion.desk(&format!("{script} | {ready}")), "5");
}
