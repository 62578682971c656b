//! nginx for Rancher and for RKE2's supervisor, and shell loops for their agents.

use joinctl_lab::{ClusterChange, Drill, Host, ROOT};

const PASSES: &str = "proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $http_connection;";

/// Returns the CA's checksum.
fn serve(server: &Host) -> String {
    server.install("nginx");
    server.desk(&format!("ssh $N sudo tee /etc/nginx/nginx.conf <{ROOT}/lab/files/rancher.conf"));
    let checksum = server.sh(
        "cd /root; new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'; $new -subj /CN=ca -keyout ca.key -out ca.crt
        $new -subj /CN=web -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:$N -keyout web.key -out web.crt
        sha256sum ca.crt | cut -c 1-64",
    );
    front(server, PASSES);
    checksum
}

fn front(server: &Host, settings: &str) {
    server.sh(&format!("echo '{settings}' >/root/front.conf; systemctl reset-failed nginx; systemctl restart nginx"));
}

/// What must hold of a host whose agent has not yet made a node of it.
#[track_caller]
fn assert_nothing_found(drill: &Drill, script: &str) {
    drill.stage(script);
    drill.why().exits(3).never_says(r#""cause""#).never_says("the agent link");
}

#[test]
fn the_system_agent() {
    let (server, mut drill) = (Host::boot(), Drill::fresh());
    let (checksum, url) = (serve(&server), format!("https://{}", server.name));
    let drill = drill.without_kubeconfig().with("$N");
    let told = |sum: &str| {
        format!(
            "node 'mkdir -p /var/lib/cloud/instance/scripts; echo \"curl {url}/system-agent-install.sh | sh -s - --server {url} --token planted-token --ca-checksum {sum}\" >/var/lib/cloud/instance/scripts/runcmd'"
        )
    };
    drill
        .fault("rancher-checksum", &told(&"0".repeat(64)), "tls.ca-mismatch agent")
        .is("confirmed")
        .says(&checksum[..16]);
    drill.fault("rancher-checksum-left-out", &told(""), "tls.ca-mismatch agent").says("not trusted");
    assert_nothing_found(drill, &told(&checksum));

    let agent = |token: &str| {
        format!(
            r#"unit rancher-system-agent 'echo "level=info msg=\"Rancher System Agent version v0.3.13 is starting\""
            [ "$(curl -sk -m 2 -o /dev/null -w %{{http_code}} -H "Authorization: Bearer {token}" {url}/version)" = 401 ] || exec sleep 9999
            echo "level=fatal msg=\"error while connecting to Kubernetes cluster: the server has asked for the client to provide credentials\""; exit 1'"#
        )
    };
    let registered = format!(
        r#"node 'mkdir -p /var/lib/rancher/agent; echo "{{\"kubeConfig\": \"clusters:\\n- cluster:\\n    certificate-authority-data: {}\\n    server: {url}\\nusers:\\n- user:\\n    token: planted-token\\n\"}}" >/var/lib/rancher/agent/rancher2_connection_info.json'"#,
        server.sh("base64 -w 0 /root/ca.crt")
    );
    assert_nothing_found(drill, &format!("{registered}; {}", agent("current")));
    drill.fault("rancher-filtered", "filter from 'tcp dport 443 drop'", "net.filtered agent");
    front(&server, "if ($http_upgrade) { return 403; }");
    assert_nothing_found(drill, "unfilter");
    drill
        .fault("rancher-cluster-deleted", &agent("of-a-deleted-cluster"), "identity.cluster-gone agent")
        .is("likely")
        .never_says("Start the agent");
    drill.run("joinctl dump $N -f $T/all.tar.gz");
    drill.stage("tar -tf $T/all.tar.gz | grep rancher-system-agent.log; tar -xOf $T/all.tar.gz >$T/all; ! grep planted-token $T/all");
    assert_nothing_found(drill, &agent("current"));

    // Behind a front whose certificate the system trusts, the agent gives up the CA that it stored.
    let public = server.sh(
        "cd /root; new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'; $new -subj /CN=public -keyout public.key -out public.crt
        $new -subj /CN=web -CA public.crt -CAkey public.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:$N -keyout web.key -out web.crt
        cat public.crt",
    );
    front(&server, PASSES);
    drill.fault("rancher-front-untrusted", "", "tls.ca-mismatch agent");
    assert_nothing_found(drill, &format!("node 'echo \"{public}\" >>/etc/ssl/certs/ca-certificates.crt'"));
}

#[test]
fn rke2_and_k3s() {
    let (server, mut drill) = (Host::boot(), Drill::fresh());
    let (checksum, name) = (serve(&server), &server.name);
    let drill = drill.without_kubeconfig().with("$N");
    let config = |port: u16, sum: &str| {
        format!(
            "node 'mkdir -p /etc/rancher/rke2; printf \"# server: https://old:9345\\r\\nserver: https://{name}:{port}\\r\\ntoken: K10{sum}::server:planted\\r\\n\" >/etc/rancher/rke2/config.yaml'"
        )
    };
    assert_nothing_found(drill, &format!("{}; unit rke2-agent 'sleep 9999'", config(9345, &checksum)));
    drill.fault("rke2-supervisor-filtered", "filter from 'tcp dport 9345 drop'", "net.filtered agent").says("9345");
    drill.fault("rke2-api-filtered", "unfilter; filter from 'tcp dport 6443 drop'", "net.filtered api");
    drill
        .fault("rke2-wrong-port", &format!("unfilter; {}", config(6443, &checksum)), "net.wrong-service agent")
        .says("9345");
    drill
        .fault("rke2-token-of-another-cluster", &config(9345, &"a".repeat(64)), "tls.ca-mismatch agent")
        .never_says("planted");
    drill.fault(
        "rke2-stopped",
        &format!("{}; node 'systemctl stop rke2-agent'", config(9345, &checksum)),
        "kubelet.stopped",
    );

    let k3s = format!(
        "node 'systemctl disable rke2-agent; echo K3S_URL=\\\"https://{name}:9345\\\" >/etc/systemd/system/k3s-agent.service.env'"
    );
    assert_nothing_found(drill, &format!("{k3s}; unit k3s-agent 'sleep 9999'"));
    let rejected = r#"unit k3s-agent 'while :; do echo "level=info msg=\"Waiting to retrieve agent configuration; server is not ready: Node password rejected, duplicate hostname or contents of /etc/rancher/node/password may not match server node-passwd entry\""; sleep 2; done'"#;
    drill.fault("k3s-node-password", rejected, "identity.stale-node-password").says(".node-password.k3s");
    let proxied = "node 'echo HTTPS_PROXY=http://203.0.113.10:80 >>/etc/systemd/system/k3s-agent.service.env'; unit k3s-agent 'sleep 9999'";
    drill.fault("k3s-proxied", proxied, "net.proxy agent");
}

#[test]
fn the_servers_own_log() {
    let _alone = ClusterChange::new(":", super::REMOVE_CRDS_AND_CONTROLLERS);
    let drill = Drill::fresh();
    drill.stage("controller cattle-system rancher '[INFO] Starting'");
    drill.run("joinctl why").exits(0);
    let refusal = "controller cattle-system rancher \"[ERROR] Failed to handle tunnel request from remote address 10.244.10.2:40312 (X-Forwarded-For: $IP): response 400: cluster not found\"
        node 'mkdir -p /var/lib/cloud/instance/scripts; echo curl system-agent-install.sh >/var/lib/cloud/instance/scripts/runcmd'";
    drill
        .fault("rancher-turns-an-agent-away", refusal, "identity.cluster-gone agent")
        .is("likely")
        .says("that Rancher runs in");
    drill.run("joinctl why -o json").blocked_by("identity.cluster-gone").says(&drill.host.ip);
}

#[test]
fn the_cluster_agent_and_two_stopped_services() {
    let (server, drill) = (Host::boot(), Drill::joined());
    let checksum = serve(&server);
    let agent = |sum: &str, said: &str| {
        format!(
            r#"kubectl create namespace cattle-system --dry-run=client -o json | kubectl apply -f -
            kubectl -n cattle-system delete pod -l lab-host=$N --force
            until kubectl -n cattle-system get serviceaccount default; do sleep 0.5; done
            kubectl -n cattle-system run cattle-cluster-agent-$N -l lab-host=$N --image registry.k8s.io/toolbox:1 --overrides "{{\"spec\": {{\"nodeName\": \"$N\"}}}}" -- \
                sh -c 'echo INFO: Environment: CATTLE_CA_CHECKSUM={sum} CATTLE_SERVER=https://{} CATTLE_TOKEN=planted; echo {said}; exec sleep 9999'
            kubectl -n cattle-system wait --for condition=Ready pod -l lab-host=$N --timeout 60s"#,
            server.name
        )
    };
    drill.oddity("cluster-agent", &agent(&checksum, "Connected to proxy")).never_says(r#""cause""#);
    let filtered = format!("filter from 'ip daddr {} tcp dport 443 drop'", server.ip);
    drill.fault("cluster-agent-filtered", &filtered, "!net.filtered agent").never_says("planted").undo("unfilter");
    front(&server, "if ($http_upgrade) { return 403; }");
    drill.fault("cluster-agent-upgrade-refused", "", "!net.proxy agent").says("HTTP 403");
    front(&server, "");
    let stripped = "Failed to connect to proxy. Response status: 400 - 400 Bad Request. Response body: Error during upgrade for host";
    drill.fault("cluster-agent-upgrade-stripped", &agent(&checksum, stripped), "!net.proxy agent").says("WebSocket");
    front(&server, PASSES);
    drill.fault("cluster-agent-checksum", &agent(&"0".repeat(64), ""), "!tls.ca-mismatch agent");
    let refusal =
        "Failed to connect to proxy. Response status: 400 - 400 Bad Request. Response body: cluster not found";
    drill.fault("cluster-agent-turned-away", &agent(&checksum, refusal), "!identity.cluster-gone agent");

    let both = "unit rancher-system-agent 'sleep 9999'; node 'mkdir -p /etc/rancher; systemctl stop rancher-system-agent kubelet'";
    drill.fault(
        "agent-and-kubelet-stopped",
        &format!("{}; {both}", agent(&checksum, "")),
        "kubelet.stopped, agent.stopped",
    );
}
