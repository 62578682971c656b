//! A real API server that reaches kubelets through an egress proxy, which needs an agent to have dialled in.

use joinctl_lab::{ClusterChange, Drill, Host, ROOT};

#[test]
fn a_dead_node_a_blocked_port_and_no_agents_are_told_apart() {
    let _alone = ClusterChange::none();
    let [control_plane, worker] = Host::apart();
    let restart = || {
        control_plane.sh(
            "systemctl stop tunnels agents || true; rm -f /etc/konnectivity/socket
            systemd-run -q --collect -u tunnels systemd-socket-activate --accept --inetd -l /etc/konnectivity/socket /root/konnectivity
            systemd-run -q --collect -u agents systemd-socket-activate --accept --inetd -l 0.0.0.0:8132 cat",
        );
    };
    control_plane.desk(&format!(
        r#"ssh $N sudo install -D /dev/stdin /root/konnectivity <{ROOT}/lab/files/konnectivity
        ssh $N sudo install -D /dev/stdin /etc/konnectivity/egress.json <<<'{{"apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration",
            "egressSelections": [{{"name": "cluster", "connection": {{"proxyProtocol": "HTTPConnect", "transport": {{"uds": {{"udsName": "/etc/konnectivity/socket"}}}}}}}}]}}'
        sed '/^dns:/a apiServer: {{extraArgs: [{{name: egress-selector-config-file, value: /etc/konnectivity/egress.json}}], extraVolumes: [{{name: egress, hostPath: /etc/konnectivity, mountPath: /etc/konnectivity}}]}}' {ROOT}/lab/files/created.yaml >$T/kubeadm.yaml"#
    ));
    restart();
    control_plane
        .run(&format!(
            "joinctl create $N {} --kubeadm-config $T/kubeadm.yaml --cni {ROOT}/lab/files/overlay.yaml",
            worker.name
        ))
        .exits(0);
    let agents = |script: &str| {
        format!(
            r#"kubectl create deployment konnectivity-agent -n kube-system --image registry.k8s.io/toolbox:1 --dry-run=client -o json -- sh -c '{script}' sh --proxy-server-host {0} --proxy-server-port=8132 |
            jq '.kind = "DaemonSet" | del(.status, .spec.replicas, .spec.strategy) | .spec.template.spec += {{hostNetwork: true, terminationGracePeriodSeconds: 0}}' | kubectl apply -f -"#,
            control_plane.ip
        )
    };
    let mut drill = Drill::on(worker);
    let drill = drill.with("$N");
    control_plane.sh("echo default >/root/tunnel-mode");
    restart();
    drill.fault("konnectivity-has-no-agents", "", "tunnel.no-agent").says("anywhere in the cluster").says("code 500");
    drill.stage(&agents(r#"while :; do nc -w 2 $2 8132 -e cat || echo "cannot connect once"; sleep 1; done"#));
    drill.host.desk_until("kubectl get --raw /api/v1/nodes/$N/proxy/healthz");
    drill.fault("konnectivity", "", "");
    control_plane.sh("echo destHost >/root/tunnel-mode");
    drill.stage("filter from 'tcp dport 8132 drop'");
    restart();
    drill.fault("konnectivity-port-filtered", "", "net.filtered agent").says("8132").says("cannot serve logs");
    drill.host.unplug();
    drill.fault("konnectivity-node-dead", "", "host.down");
    control_plane.sh("echo k3s >/root/tunnel-mode");
    drill.fault("k3s-node-dead", "", "host.down").says("code 502");
}
