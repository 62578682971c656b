//! `dump`, and `why --from`.

use joinctl_lab::Drill;
use serde_json::Value;

/// Each secret holds the word `planted`, in a place that the bundle takes something from.
const PLANT: &str = r#"
    node 'echo "HTTPS_PROXY=http://user:planted1@203.0.113.10:80" >/etc/default/kubelet
        printf "[plugins.\"io.containerd.grpc.v1.cri\".registry.configs.\"r.test\".auth]\npassword = \"planted2\"\n" >>/etc/containerd/config.toml
        echo "deb https://user:planted3@mirror.test/x ./" >/etc/apt/sources.list.d/private.list
        printf "%s\n" "kubeadm join api:6443 --token abcdef.planted456789012" "GET https://a.blob.test/b?sv=1&sig=planted5" \
            "-----BEGIN PRIVATE KEY-----" planted6MHcCAQEEIBaZx9Qw3Lk7Tn2Vb8Rj5Yc1Xs4Df6Gh0Jm9Pq2Ue7Wo3Ki5A "-----END PRIVATE KEY-----" | tee /var/log/cloud-init-output.log | logger -p err
        echo "{\"name\": \"n\", \"type\": \"calico\", \"policy\": {\"k8s_auth_token\": \"planted7\"}}" >/etc/cni/net.d/99-other.conf'
    kubectl run $N --image registry.k8s.io/toolbox:1 --env ANYTHING=planted8 --overrides "{\"spec\": {\"nodeName\": \"$N\"}}" -- sh -c 'sleep 999' --password=planted9
    restart kubelet"#;

/// These have no shape or name by which redaction could find them.
const PLANT_SHAPELESS: &str = r#"
    put() { $LAB on $N tee -a "$1" >/dev/null; }
    put /etc/apt/sources.list.d/private.list <<END
deb https://planted10a234567890:@packages.test/a/debian/ any main
deb https://planted11a@packages.test/b/debian/ any main
deb https://packages.test/planted12/debian/ any main
END
    $LAB on $N sed -i '/registry.headers]/a X-JFrog-Art-Api = ["planted13"]' /etc/containerd/config.toml
    node 'mkdir -p /etc/containerd/certs.d/r.test'
    put /etc/containerd/certs.d/r.test/hosts.toml <<END
[host."https://cache.test".header]
X-JFrog-Art-Api = "planted14"
END
    echo '//files.test/a /mnt cifs noauto,user=bob,pass=planted15 0 0' | put /etc/fstab
    put /root/user-data <<'END'
docker() { :; }; chpasswd() { cat >/dev/null; }; mysql() { :; }; az() { :; }; pro() { :; }
printf "Set the following 'random' passwords\n\nubuntu:planted16\n"
set -x
docker login -p planted17; echo root:planted18 | chpasswd; mysql -pplanted19; az login -p planted20; pro attach planted21
docker run 'one line
planted22'
END
    node 'bash /root/user-data >/var/log/cloud-init-output.log 2>&1'
    restart containerd
    kubelet_flags '--v=2 --manifest-url-header=X-Auth:planted23'
    for pod in probed:toolbox absent:absent; do kubectl create -f - <<END
apiVersion: v1
kind: Pod
metadata:
  name: $N-${pod%:*}
  labels: {lab-host: $N}
  annotations: {slack: "https://hooks.slack.test/services/T0/B0/planted24"}
spec:
  nodeName: $N
  terminationGracePeriodSeconds: 0
  containers:
    - name: db
      image: registry.k8s.io/${pod#*:}:1
      imagePullPolicy: IfNotPresent
      command: [sh, -c, "true\nexec sleep 999"]
      args: [--requirepass, planted25, -p, planted26, "--dsn=u:planted27@tcp(db:3306)/x"]
      readinessProbe: {exec: {command: [redis-cli, -a, planted28]}, periodSeconds: 1}
      lifecycle: {postStart: {exec: {command: [echo, planted29]}}}
    - name: chatty
      image: registry.k8s.io/toolbox:1
      command: [sleep, "999"]
      readinessProbe: {exec: {command: [sh, -c, "echo one; echo planted30; false"]}, periodSeconds: 1}
END
    done"#;

fn leaks(content: &str) -> Vec<&str> {
    let around = |at: usize| &content[content.floor_char_boundary(at.saturating_sub(200))..at + "planted".len()];
    content.match_indices("planted").map(|(at, _)| around(at)).collect()
}

#[test]
fn a_bundle_holds_only_listed_fields_and_no_file_of_a_peer() {
    let drill = Drill::joined();
    let host = &drill.host;
    drill.stage(PLANT_SHAPELESS);
    host.until(
        "for secret in 13 23 28 30; do journalctl -u kubelet -u containerd | grep -c planted$secret || exit; done",
    );
    let dumped = host.run("joinctl dump $N -f $T/b.tar.gz");
    let content = drill.stage("tar -xOf $T/b.tar.gz");
    assert_eq!(leaks(&content), [""; 0]);
    for kept in ["packages.test/", "cache.test", "+ pro REDACTED", "--manifest-url-header", "ExecSync", "absent:1"] {
        assert!(content.contains(kept), "{kept}");
    }
    let files_of_peers = "[.answers[][1].peer | objects | .files | length] | unique";
    assert_eq!(
        drill.stage(&format!("tar -xOf $T/b.tar.gz --wildcards '*/facts.json' | jq -c '{files_of_peers}'")),
        "[0]"
    );
    dumped.exits(0);
}

fn states(drill: &Drill, bundle: &str) -> String {
    drill.stage(&format!(
        r#"tar -xOf $T/{bundle} manifest.json | jq -r '.items[] | (.path | sub(".*/"; "")) + " " + .state'"#
    ))
}

#[test]
fn a_bundle_holds_no_secret_and_gives_the_same_findings() {
    let drill = Drill::joined();
    let host = &drill.host;
    drill.fault("proxy-with-credentials", PLANT, "net.proxy api");
    let before = host.snapshot();
    let live = host.run("joinctl why $N -o json");
    live.never_says("planted");
    let written = drill.stage("cd $T; $JOINCTL_BIN dump $N; mv joinctl-*.tar.gz b.tar.gz");
    assert!(written.starts_with("joinctl-") && written.ends_with(".tar.gz"), "{written}");
    before.assert_unchanged();

    assert_eq!(drill.stage("stat -c %a $T/b.tar.gz"), "600");
    let key = drill.stage("node 'tail -n 2 /var/lib/kubelet/pki/kubelet-client-current.pem | head -n 1'");
    let content = drill.stage("tar -xOf $T/b.tar.gz");
    let leaks = leaks(&content);
    assert!(leaks.is_empty() && !content.contains(&key), "{leaks:#?}");
    assert!(content.contains("a.blob.test") && content.contains("r.test") && content.contains("Started kubelet"));
    let listed = states(&drill, "b.tar.gz");
    assert!(
        ["facts.json", "kubelet.log", "nodes.json"].iter().all(|item| listed.contains(&format!("{item} collected"))),
        "{listed}"
    );

    let replayed = host.run("KUBECONFIG=/nonexistent joinctl why --from $T/b.tar.gz -o json");
    let gist = |finding: Value| ["cause", "link", "confidence", "summary", "fix"].map(|key| finding[key].clone());
    assert_eq!(gist(replayed.blocked_by("net.proxy").0), gist(live.blocked_by("net.proxy").0));
    host.run("joinctl why --from $T/b.tar.gz -o html").exits(1).says("<html").says("net.proxy");
}

#[test]
fn without_ssh_journals_come_through_the_kubelet() {
    let drill = Drill::joined();
    drill.host.run("joinctl dump $N --no-ssh -f $T/off.tar.gz").exits(0);
    assert!(states(&drill, "off.tar.gz").contains("kubelet.log skipped"));

    drill.stage("node 'echo enableSystemLogQuery: true >>/var/lib/kubelet/config.yaml; systemctl stop ssh'; kubelet_flags --feature-gates=NodeLogQuery=true");
    drill.host.desk_until("kubectl get --raw /api/v1/nodes/$N/proxy/healthz");
    drill.host.run("joinctl dump $N -f $T/on.tar.gz").exits(1).says("connection refused");
    let listed = states(&drill, "on.tar.gz");
    assert!(listed.contains("host failed") && listed.contains("kubelet.log collected"), "{listed}");
    drill.stage("tar -xOf $T/on.tar.gz --wildcards '*/kubelet.log' | grep -c 'Started kubelet'");

    drill.stage("filter to 'tcp dport 10250 drop'; kubelet_flags ''");
    drill.host.run("joinctl dump $N --no-ssh -f $T/late.tar.gz").exits(1);
    assert!(states(&drill, "late.tar.gz").contains("kubelet.log timed-out"));
}

#[test]
fn a_host_that_floods_or_hangs_is_read_within_bounds() {
    let drill = Drill::prepared();
    let shadow = |program: &str, body: &str| {
        format!("printf '#!/bin/sh\\n{body}\\n' | $LAB on $N install /dev/stdin /usr/local/sbin/{program}")
    };
    drill.stage(&format!("{}; {}", shadow("journalctl", "exec yes"), shadow("nft", "trap \"\" TERM; sleep 20")));
    drill.host.run("joinctl why $N -o json").says("the host's kubelet log").says("the host's nft json");
    drill.host.run("joinctl dump $N -f $T/b.tar.gz").exits(1);
    assert!(states(&drill, "b.tar.gz").contains("facts.json#kubelet_log timed-out"));
}
