//! Faults of the cluster that show on one host.

use joinctl_lab::{ClusterChange, Drill};

const JOIN: &str = r#"at_boot "$(join_command)""#;
const SAVE: &str = "kubectl get clusterrolebinding kubeadm:node-autoapprove-bootstrap kubeadm:kubelet-bootstrap kubeadm:get-nodes -o json |
    jq 'del(.items[].metadata | .resourceVersion, .uid)' >~/bindings.json";

#[test]
fn kubeadms_bindings() {
    let _bindings = ClusterChange::new(SAVE, "kubectl auth reconcile -f ~/bindings.json");
    let drill = Drill::prepared();
    drill
        .fault(
            "may-not-file-csr",
            "kubectl delete clusterrolebinding kubeadm:kubelet-bootstrap",
            "identity.permission-missing",
        )
        .fix();
    drill
        .fault(
            "may-not-get-nodes",
            r#"kubectl patch clusterrolebinding kubeadm:get-nodes -p '{"subjects": []}'"#,
            "identity.permission-missing",
        )
        .fix();
    let unbind = format!("kubectl delete clusterrolebinding kubeadm:node-autoapprove-bootstrap; sleep 1; {JOIN}");
    drill.fault("nobody-approves", &unbind, "identity.csr-pending").fix();
    drill.host.assert_works();
}

#[test]
fn add_stops_when_nobody_approves() {
    let unbind = format!("{SAVE}; kubectl delete clusterrolebinding kubeadm:node-autoapprove-bootstrap");
    let _bindings = ClusterChange::new(&unbind, "kubectl auth reconcile -f ~/bindings.json");
    let host = Drill::prepared().host;
    host.add("--wait-timeout 10m").blocked_by("identity.csr-pending");
    host.assert_nothing_left();
}

#[test]
fn the_controller_manager() {
    let lab = concat!(env!("CARGO_MANIFEST_DIR"), "/lab");
    let signal = |name: &str| format!("'{lab}' on cp1 pkill -{name} -x kube-controller");
    let _paused = ClusterChange::new("", &signal("CONT"));
    let drill = Drill::prepared();
    drill
        .fault("signer-stopped", &format!("{}; {JOIN}", signal("STOP")), "identity.signer-down")
        .undo(&format!("forget_boot; {}", signal("CONT")));
}

#[test]
fn a_serving_certificate() {
    let drill = Drill::joined();
    let ask = "node 'echo serverTLSBootstrap: true >>/var/lib/kubelet/config.yaml'; restart kubelet";
    drill.fault("serving-csr-pending", ask, "identity.csr-pending kubelet").fix();
}

#[test]
fn two_cloud_controllers() {
    let create = r#"kubectl create deployment -n kube-system added-cloud-controller-manager --image none --dry-run=client -o json |
        jq '.spec.template.spec.nodeSelector = {none: "none"}' | kubectl create -f -
    jq -n '{apiVersion: "coordination.k8s.io/v1", kind: "Lease", metadata: {namespace: "kube-system", name: "rke2-cloud-controller-manager"},
        spec: {holderIdentity: "cp1", leaseDurationSeconds: 3600, renewTime: (now | todate | sub("Z"; ".000000Z"))}}' | kubectl create -f -"#;
    let delete =
        "kubectl delete -n kube-system deployment/added-cloud-controller-manager lease/rke2-cloud-controller-manager";
    let _controllers = ClusterChange::new(create, delete);
    let drill = Drill::joined();
    let scale = |replicas: u8| {
        format!("kubectl scale -n kube-system deployment added-cloud-controller-manager --replicas {replicas}")
    };
    drill.oddity("one-cloud-controller", &scale(0)).never_says("cloud.controller-conflict");
    drill.fault("two-cloud-controllers", &scale(1), "!cloud.controller-conflict").says("rke2-cloud-controller-manager");
    drill.fault("deleted-by-a-cloud-controller", "kubectl delete node $N", "cloud.controller-conflict");
}
