//! The lab's cluster is both the management cluster and, through a Secret, the workload cluster.

use joinctl_lab::{ClusterChange, Drill, Host};

use super::REMOVE_CRDS_AND_CONTROLLERS;

fn in_version(version: &str, namespace: &str) -> impl Fn(&str) -> String {
    let start = format!("V={version} NS={namespace}; . $FILES/machines.sh");
    move |script| format!("{start}\n{script}")
}

/// An entry with no blocker, which does not pass for healthy either.
#[track_caller]
fn assert_no_fault(drill: &Drill, note: &str) {
    let outcome = drill.why();
    assert_eq!(outcome.exits(3).says(note).host()["findings"][0], serde_json::Value::Null, "{outcome}");
}

#[track_caller]
fn assert_no_entry(drill: &Drill) {
    assert!(drill.why().exits(0).says("without a working Node: 0").hosts().is_empty());
}

fn the_chain(version: &str) {
    let _alone = ClusterChange::new(":", REMOVE_CRDS_AND_CONTROLLERS);
    let (mut drill, at) = (Drill::prepared(), in_version(version, "$N"));
    let drill = drill.with("--cluster $N/demo");
    let fault =
        |name: &str, script: &str, expected: &str| drill.fault(&format!("{name}-{version}"), &at(script), expected);
    drill.stage(&at(r#"crds
        controller $N capi-controller-manager 'E1 "Reconciler error" MachineSet="ns/set" err="template is missing" reconcileID=1' cluster.x-k8s.io/provider=cluster-api
        controller $N capz-controller-manager 'E1 "Reconciler error" name="m1" err="cores quota" reconcileID=1
E2 "Reconciler error" name="m10" err="of another" reconcileID=2' cluster.x-k8s.io/provider=infrastructure-azure
        secret demo-kubeconfig --from-file value=$HOME/.kube/config; secret data --from-literal value=planted-bootstrap-data
        cluster; deployment"#));
    assert_no_fault(drill, "its startup timeout is");
    fault("cluster-paused", "cluster true", "machine.not-created").says("Cluster demo is paused");
    let no_template = r#"cluster; machine_set '{status: {conditions: [if beta2 then condition("ScalingUp"; "True"; "ScalingUp"; "Scaling up is blocked because AzureMachineTemplate does not exist"; old)
        else condition("MachinesCreated"; "False"; "InfrastructureTemplateCloningFailed"; "AzureMachineTemplate does not exist"; old) end]}}'"#;
    fault("template-missing", no_template, "machine.not-created")
        .is("confirmed")
        .says("does not exist")
        .says("template is missing");

    drill.stage(&at("machine_set; vm; machine young"));
    assert_no_fault(drill, "its startup timeout is");
    fault("provider-slow", "machine old", "machine.not-provisioned")
        .is("likely")
        .says("cores quota")
        .never_says("another project or region");
    let failed = r#"machine young '{status: ({failureReason: "CreateError", failureMessage: "SkuNotAvailable in this zone"}
        | if beta2 then {deprecated: {v1beta1: .}} else . end)}'"#;
    fault("vm-failed", failed, "machine.not-provisioned").is("confirmed").says("SkuNotAvailable");
    let no_data = r#"machine young '{spec: {bootstrap: {dataSecretName: "absent"}}}'"#;
    fault("bootstrap-data-missing", no_data, "machine.not-provisioned").says("Secret absent");
    fault("provider-stopped", "machine young; scale $N capz-controller-manager 0", "machine.not-provisioned")
        .says("--replicas 1");

    let filtered = "scale $N capz-controller-manager 1; running young $IP; filter from 'tcp dport 6443 drop'";
    fault("machine-api-filtered", filtered, "net.filtered api").says(r#""host": "m1""#);
    drill.stage("unfilter");
    assert_no_fault(drill, "its startup timeout is");
    fault("machine-without-node", "running old $IP", "machine.no-node");
    drill.run("joinctl why -o json").exits(1).says("machine.no-node").says("Workload clusters: 1");
    drill.run("joinctl dump --cluster $N/demo -f $T/all.tar.gz").exits(0);
    let saved = drill.stage(
        "tar -tf $T/all.tar.gz; tar -xOf $T/all.tar.gz | grep -c -e planted-bootstrap -e client-key-data || true",
    );
    assert!(
        saved.contains("cluster-api/machines.json")
            && saved.contains("capz-controller-manager.log")
            && saved.ends_with("\n0"),
        "{saved}"
    );

    let running_program = r#"kubectl config view --raw -o json | jq '.users[0].user = {exec: {apiVersion: "client.authentication.k8s.io/v1", command: "touch", args: [env.T + "/ran"]}}' >$T/config
        secret demo-kubeconfig --from-file value=$T/config"#;
    fault("workload-unreadable", running_program, "machine.no-node").says("names a program or a file");
    drill.stage(&at(r#"test ! -e $T/ran; secret demo-kubeconfig --from-file value=$HOME/.kube/config
        running old $IP '{status: {phase: "Running", nodeRef: {name: "cp1"}}}'"#));
    assert_no_entry(drill);
    drill.run("joinctl why --cluster $N/other").exits(2).says("/demo");
}

#[test]
fn the_chain_in_v1beta1() {
    the_chain("v1beta1");
}

#[test]
fn the_chain_in_v1beta2() {
    the_chain("v1beta2");
}

#[test]
fn hypershift() {
    let _alone = ClusterChange::new(":", REMOVE_CRDS_AND_CONTROLLERS);
    let (jump, mut drill) = (Host::boot(), Drill::fresh());
    let (at, outside) = (in_version("v1beta2", "$N-hc"), in_version("v1beta2", "$N"));
    let drill = drill.with(&format!("--cluster $N/hc -J {} --no-peers", jump.name));
    let pool = |status: &str| {
        outside(&format!(
            r#"object hypershift.openshift.io/v1beta1 NodePool pool '{{spec: {{clusterName: "hc", replicas: 1, management: {{upgradeType: "Replace"}}, platform: {{type: "Agent"}},
            release: {{image: "release.test/ocp:4"}}}}, status: {{conditions: [condition("ReachedIgnitionEndpoint"; "{status}"; "ignitionNotReached"; ""; now | todate)]}}}}'"#
        ))
    };
    drill.stage(&outside(&format!(
        r#"crds; kubectl create namespace $N; ssh-keygen -q -t rsa -b 2048 -m PEM -N '' -f $T/key
        secret hc-ssh-key --from-file id_rsa=$T/key; secret hc-admin-kubeconfig --from-file kubeconfig=$HOME/.kube/config
        object hypershift.openshift.io/v1beta1 HostedCluster hc '{{status: {{ignitionEndpoint: "{}:22"}}}}'
        node "useradd -m core; echo 'core ALL=(ALL) NOPASSWD:ALL' >/etc/sudoers.d/core; install -d -o core /home/core/.ssh
            echo '$(cat $T/key.pub)' >/home/core/.ssh/authorized_keys"
        rm $T/key; filter to 'ip saddr 192.0.2.2 drop'
        controller hypershift operator 'reconciling pool'; controller $N-hc ignition-server listening
        controller $N-hc machine-approver "E1 csr-1: failed to find machine for node $N"
        kubectl create clusterrolebinding $N --clusterrole system:node-bootstrapper --user $bootstrapper --user intruder; kubectl label clusterrolebinding $N lab-host=$N"#,
        jump.ip
    )));
    drill.stage(&pool("False"));
    assert_no_fault(drill, "its startup timeout is");
    drill
        .fault("hypershift-operator-stopped", "scale hypershift operator 0", "machine.not-created")
        .is("confirmed")
        .says("hypershift/operator");

    let made = r#"scale hypershift operator 1; cluster; machine_set; vm; running old $IP
        deployment '{metadata: {annotations: {"hypershift.openshift.io/nodePool": (env.N + "/pool")}}}'"#;
    drill
        .fault("ignition-not-fetched", &at(made), "boot.ignition-not-fetched agent")
        .is("likely")
        .never_says("SSH failed");
    let cut = format!("filter from 'ip daddr {} tcp dport 22 drop'", jump.ip);
    drill.fault("ignition-filtered", &cut, "net.filtered agent").says("never fetched its Ignition config");
    drill
        .fault("ignition-server-stopped", "unfilter; scale $N-hc ignition-server 0", "boot.ignition-not-fetched")
        .is("confirmed");

    drill.stage(&pool("True"));
    let crash = "scale $N-hc ignition-server 1; unit kubelet '[ $# != 0 ] || sleep 9999'; unit crio 'echo invalid storage driver; exit 1'";
    drill.fault("crio-exits", crash, "runtime.down").says("crio is not running").never_says("containerd");
    drill.run(&format!("joinctl dump --cluster $N/hc -J {} -f $T/all.tar.gz", jump.name));
    drill.stage("tar -xOf $T/all.tar.gz --wildcards '*/crio.log' | grep 'invalid storage driver'; tar -xOf $T/all.tar.gz >$T/all; ! grep 'PRIVATE KEY' $T/all");

    drill.stage(&at("unit crio 'sleep 9999'; running young $IP; client_request $N"));
    assert_no_fault(drill, "its startup timeout is");
    drill
        .fault("approver-stopped", "scale $N-hc machine-approver 0", "identity.csr-pending")
        .is("confirmed")
        .says("machine-approver");
    let mismatch = |name: &str, script: &str, rule: &str| {
        drill
            .fault(name, &at(script), "identity.csr-mismatch")
            .is("confirmed")
            .says(rule)
            .says("failed to find machine");
    };
    mismatch("csr-for-another-name", "scale $N-hc machine-approver 1; client_request $N.corp.test", "InternalDNS");
    mismatch("csr-of-another-requester", "client_request $N intruder", "the requester must be");
    mismatch("csr-older-than-its-machine", "client_request $N; sleep 12; running young $IP", "within 2 h");

    let serving = r#"filter to 'tcp dport 10250 drop'; kubectl create -f - <<<'{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "'$N'"}}'
        running young $SPARE '{status: {nodeRef: {name: env.N}}}'
        request $N system:node:$N kubelet-serving 'server auth' -addext subjectAltName=DNS:$N,IP:$IP"#;
    mismatch("serving-csr-for-another-address", serving, "each address must be the Machine's");
    drill.stage(&at(r#"running old $IP '{status: {phase: "Running", nodeRef: {name: "cp1"}}}'"#));
    assert_no_entry(drill);
}
