//! Tools that misbehave as real releases do, and kubelets that kubeadm did not lay out.

use joinctl_lab::{Drill, Host};

/// Puts a script before the host's own `program`, which is `$real` in it.
fn wrap(host: &Host, program: &str, script: &str) {
    host.sh(&format!(
        "rm -f /usr/local/sbin/{program}; hash -r; real=$(command -v {program})
        {{ printf '#!/bin/bash\\nreal=%s\\n' \"$real\"; cat; echo 'exec $real \"$@\"'; }} <<'END' | install /dev/stdin /usr/local/sbin/{program}\n{script}\nEND"
    ));
}

const UBUNTUS_IP: [(&str, &str); 3] = [
    (
        "ip-writes-a-notice",
        r#"[[ $* != '-d -j address' ]] || { all=$($real "$@"); printf %s "${all%%vxlan*}"; echo 'info: Using default fan map value (33)' >&2; echo "vxlan${all#*vxlan}"; exit; }"#,
    ),
    ("ip-writes-a-bare-word", r#"[[ $* != '-d -j address' ]] || { $real "$@" | sed 's/,"port":/fan-map &/'; exit; }"#),
    ("ip-crashes", r#"[[ $* != '-d -j address' ]] || { $real "$@" | head -c 900; kill -SEGV $$; }"#),
];

#[test]
fn tools_that_fail_hide_nothing() {
    let drill = Drill::joined();
    let host = &drill.host;
    for (name, script) in UBUNTUS_IP {
        wrap(host, "ip", script);
        assert_eq!(host.dry_run("--node-ip $IP").exits(0).step_names(), [""; 0], "{name}");
        host.run("joinctl remove $N --dry-run -v").exits(0).says("vx0");
    }
    drill
        .fault("overlay-behind-a-crashing-ip", "firewall input 'udp dport 8472 drop'", "net.host-firewall overlay")
        .says("tunnel details")
        .undo("node 'nft delete table inet filter'");

    wrap(host, "nft", "[[ $* != *ruleset ]] || kill -SEGV $$");
    drill.why().ready().says("its firewall").says("status 139");
    host.sh("rm /usr/local/sbin/nft");

    wrap(host, "ip", "[[ $* != *address ]] || { echo 'Cannot open netlink socket' >&2; exit 1; }");
    drill.why().says("Cannot open netlink socket");
    let before = host.snapshot();
    host.add("--node-ip $IP").blocked_by("join.unfinished").says("Cannot open netlink socket");
    host.run("joinctl remove $N --yes").exits(1);
    before.assert_unchanged();
    assert!(host.has_node());
}

#[test]
fn a_member_is_not_restarted_for_what_it_has() {
    let drill = Drill::joined();
    let host = &drill.host;
    host.sh("printf 'systemReserved: {cpu: 100m, memory: 128Mi}\n' >>/var/lib/kubelet/config.yaml; systemctl restart kubelet");
    drill.fault("reservations-in-the-config", "", "");
    let before = host.snapshot();
    host.desk("echo \"$N ip=$IP\" >$T/hosts.ini");
    for flags in ["-i $T/hosts.ini", "--node-ip eth0 --node-name $N --system-reserved memory=0.125Gi,cpu=0.1"] {
        assert_eq!(host.add(flags).ready().step_names(), [""; 0], "{flags}");
    }
    before.assert_unchanged();

    // A record with a Service's address, as one that was made while kube-proxy ran in IPVS mode.
    host.sh("ip link add kube-ipvs0 type bridge; ip address add 203.0.113.77/32 dev kube-ipvs0");
    host.desk(
        r#"kubectl get node $N -o json | jq '{apiVersion: "v1", kind: "ConfigMap",
            metadata: {name: ("joinctl-node-" + env.N), namespace: "kube-system",
                ownerReferences: [{apiVersion: "v1", kind: "Node", name: env.N, uid: .metadata.uid}]},
            data: {machine: ({node: env.N, names: [env.N], addresses: [env.IP, "203.0.113.77"]} | tojson)}}' | kubectl create -f -"#,
    );
    assert_eq!(host.add("").ready().step_names(), ["record"]);
    let recorded = "kubectl -n kube-system get configmap joinctl-node-$N -o json | jq -r '.data.machine | fromjson | .addresses[]'";
    assert_eq!(host.desk(recorded), host.ip);

    drill.run("joinctl dump $N -f $T/all.tar.gz");
    let peers = "tar -xOf $T/all.tar.gz --wildcards '*/facts.json' | jq -c '[.answers[][1].peer | objects | .files | length] | unique'";
    assert_eq!(host.desk(peers), "[0]");
}

#[test]
fn a_registry_that_redirects_to_a_blocked_host() {
    let drill = Drill::prepared();
    let host = &drill.host;
    host.sh(r#"cd /root
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=front -keyout ca.key -out ca.crt
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=registry.k8s.io -keyout key -out crt \
            -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:registry.k8s.io
        cat ca.crt >>/etc/ssl/certs/ca-certificates.crt; echo "$IP registry.k8s.io" >>/etc/hosts
        cat >front.py <<'END'
import http.server, ssl
class Front(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/v2/" else 307)
        self.send_header("Location", "https://mirror.test" + self.path)
        self.send_header("Content-Length", "0")
        self.end_headers()
server = http.server.ThreadingHTTPServer(("", 443), Front)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("/root/crt", "/root/key")
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
END
        systemd-run -q python3 /root/front.py; until ss -Hltn | grep -q ':443 '; do sleep 0.1; done"#);
    drill.why().joinable();
    host.filter("from", "tcp dport 443 drop");
    host.assert_refused("", "net.filtered").on_link("registry").says("mirror.test");
}

/// The real kubelet, with the paths, the wrapper and the unit that OpenShift gives it.
#[test]
fn openshifts_layout_and_first_boot() {
    let drill = Drill::joined();
    let host = &drill.host;
    host.sh(r#"systemctl stop kubelet; rm /usr/bin/kubeadm /usr/lib/systemd/system/kubelet.service.d/*
        mv /etc/kubernetes/kubelet.conf /var/lib/kubelet/kubeconfig; mv /var/lib/kubelet/config.yaml /etc/kubernetes/kubelet.conf
        sed '/client-/d; /^kind:/d' /var/lib/kubelet/kubeconfig >/etc/kubernetes/kubeconfig
        printf '#!/bin/sh\n"$@"\n' | install /dev/stdin /usr/local/bin/kubenswrapper
        printf '%s\n' '[Service]' Restart=always 'ExecStart=/usr/local/bin/kubenswrapper /usr/bin/kubelet --config=/etc/kubernetes/kubelet.conf \' \
            '--bootstrap-kubeconfig=/etc/kubernetes/kubeconfig --kubeconfig=/var/lib/kubelet/kubeconfig --hostname-override=${KUBELET_NODE_NAME}' \
            '[Install]' WantedBy=multi-user.target >/etc/systemd/system/kubelet.service
        systemctl daemon-reload"#);
    drill.fault("openshift-kubelet-stopped", "", "kubelet.stopped").is("confirmed").fix();

    // podman cannot run here. The loop prints what it prints when a registry does not answer.
    host.sh(r#"systemctl stop kubelet containerd; rm /var/lib/kubelet/kubeconfig /var/lib/kubelet/pki/*
        touch /etc/ignition-machine-config-encapsulated.json; cd /etc/systemd/system
        printf '#!/bin/sh\necho "Trying to pull $2..."; echo "Error: initializing source docker://$2: pinging container registry" >&2; exit 125\n' |
            install /dev/stdin /usr/local/bin/podman
        image=registry.k8s.io/release@sha256:$(printf %064d 0)
        printf '[Service]\nType=oneshot\nExecStart=/bin/sh -c "while ! podman pull %s; do sleep 1; done"\n' $image >machine-config-daemon-pull.service
        printf '[Unit]\nAfter=machine-config-daemon-pull.service\n[Service]\nType=oneshot\nExecStart=/bin/true\n' >machine-config-daemon-firstboot.service
        systemctl daemon-reload; systemctl start --no-block machine-config-daemon-pull machine-config-daemon-firstboot"#);
    drill
        .fault("first-boot-cannot-pull", "kubectl delete node $N", "runtime.image-pull registry")
        .says("initializing source");
    drill.fault("first-boot-filtered", "filter from 'tcp dport 443 drop'", "net.filtered registry").says("first boot");
    host.unfilter();
    host.filter("from", "tcp dport 6443 drop");
    drill.fault("first-boot-without-the-api", "", "net.filtered api, runtime.image-pull registry");
}

/// The real kubelet under the name and with the files that MicroK8s's kubelite has, and then with RKE2's log file.
#[test]
fn microk8s_and_rke2_layouts() {
    let drill = Drill::joined();
    let host = &drill.host;
    host.sh(r#"systemctl -q disable --now kubelet; rm -r /usr/bin/kubeadm /usr/lib/systemd/system/kubelet.service*
        data=/var/snap/microk8s/7; mkdir -p $data/{args,credentials}; ln -s 7 /var/snap/microk8s/current
        mv /usr/bin/kubelet /opt/kubelite; mv /etc/kubernetes/kubelet.conf $data/credentials/kubelet.config; mv /var/lib/kubelet/config.yaml $data
        printf '%s\n' '--kubeconfig=${SNAP_DATA}/credentials/kubelet.config' '--config=${SNAP_DATA}/config.yaml' >$data/args/kubelet"#);
    let unit = "snap.microk8s.daemon-kubelite";
    let start = format!(
        "unit {unit} 'export SNAP_DATA=/var/snap/microk8s/7; eval exec /opt/kubelite $(cat $SNAP_DATA/args/kubelet)'"
    );
    drill.fault("microk8s", &start, "");
    drill.why().ready();
    drill.fault("microk8s-stopped", &format!("node 'systemctl stop {unit}'"), "kubelet.stopped").says(unit);

    host.sh(&format!(
        r#"systemctl -q disable {unit}; rm /etc/systemd/system/{unit}.service; mkdir -p /etc/rancher/{{rke2,node}} /srv/rke2/agent/logs
        mv /var/snap/microk8s/7/credentials/kubelet.config /srv/rke2/agent/kubelet.kubeconfig; rm -r /var/snap; mv /opt/kubelite /opt/kubelet
        echo 'data-dir: /srv/rke2' >/etc/rancher/rke2/config.yaml"#
    ));
    let exits =
        "unit rke2-agent 'while :; do /opt/kubelet --no-such-flag 2>>/srv/rke2/agent/logs/kubelet.log; sleep 5; done'";
    drill.fault("rke2-kubelet-exits", exits, "kubelet.bad-config").says("no-such-flag");

    host.sh(r#"rm /srv/rke2/agent/logs/kubelet.log; mkdir /etc/rancher/rke2/config.yaml.d; echo 0a1b2c3d >/etc/rancher/node/id
        printf 'node-name: overridden\r\nwith-node-id: true' >>/etc/rancher/rke2/config.yaml
        echo '{"node-name": "Edge-1", "protect-kernel-defaults": false}' >/etc/rancher/rke2/config.yaml.d/50-rancher.yaml"#);
    let rejected = "unit rke2-agent 'while :; do echo Node password rejected, duplicate hostname; sleep 2; done'";
    drill.stage(rejected);
    drill.host.until("journalctl -u rke2-agent | grep -q 'Node password'");
    drill.why().exits(1).says("delete secret edge-1-0a1b2c3d.node-password.rke2");
}
