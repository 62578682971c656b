//! Signing keys, repositories and the container runtime.

use std::fs;

use joinctl_lab::{Drill, Host, ROOT, desk, lab_folder, run};
use tempfile::TempDir;

const RENEWED: &str = "valid old@example.test";
const CONFIG: &str = "/etc/containerd/config.toml";

fn cache() -> String {
    format!("{}/../cache", lab_folder().display())
}

/// See `expired-key.sh`.
struct ExpiredRepository {
    folder: TempDir,
    url: String,
}

impl ExpiredRepository {
    fn serve(format: &str) -> Self {
        let folder = TempDir::new().unwrap();
        desk(&format!("cd {}; {ROOT}/lab/tests/lab/expired-key.sh {} {format}", folder.path().display(), cache()));
        Self { url: fs::read_to_string(folder.path().join("url")).unwrap(), folder }
    }

    fn flag(&self) -> String {
        format!("--package-repo {}", self.url)
    }

    fn key(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(format!("{name}.asc"))).unwrap()
    }

    fn rename_minor(&self, from: &str, to: &str) {
        let minors = self.folder.path().join("www/core:/stable:");
        fs::rename(minors.join(from), minors.join(to)).unwrap();
    }

    /// What gpg, on the desk, says of the keys that a command on the host prints: each one's state and name.
    fn keys(&self, host: &Host, command: &str) -> Vec<String> {
        let listed = desk(&format!(
            "base64 -d <<<'{}' | gpg --homedir {}/gnupg --no-autostart --with-colons --show-keys | awk -F: '$1 == \"pub\" {{ state = $2 == \"e\" ? \"expired\" : \"valid\" }} $1 == \"uid\" {{ print state, $10 }}'",
            host.sh(&format!("{command} | base64")),
            self.folder.path().display()
        ));
        listed.lines().map(str::to_owned).collect()
    }
}

impl Drop for ExpiredRepository {
    fn drop(&mut self) {
        desk(&format!("kill $(<{}/pid) || true", self.folder.path().display()));
    }
}

#[test]
fn an_expired_key_is_taken_from_a_newer_minor_and_no_other_key_is() {
    let (host, repository) = (Host::from_image("debian-12"), ExpiredRepository::serve("deb"));
    assert_eq!(host.sh("command -v gpg || true"), "");
    repository.rename_minor("v1.36", "hidden");
    host.add(&repository.flag()).blocked_by("packages.key-invalid").says("no newer minor");
    repository.rename_minor("hidden", "v1.36");
    host.filter("from", "ip daddr 192.0.2.2 tcp flags & (syn | ack) == syn drop");
    host.run(&format!("SSL_CERT_FILE={}/pki/ca.crt joinctl add $N -o json --offline {}", cache(), repository.flag()))
        .ready();
    let keys = repository.keys(&host, "cat /etc/apt/keyrings/kubernetes.asc");
    assert!(keys.contains(&RENEWED.to_owned()) && !keys.concat().contains("other"), "{keys:?}");
}

#[test]
fn an_expired_key_is_fixed_in_the_hosts_own_keyring_and_a_valid_one_stays() {
    let (drill, repository) = (Drill::on(Host::from_image("debian-12")), ExpiredRepository::serve("deb"));
    let (host, keyring) = (&drill.host, "/etc/apt/keyrings/own.gpg");
    for name in ["other", "expired"] {
        host.sh(&format!("sed '1,/^$/d; /^[=-]/d' <<<'{}' | base64 -d >>{keyring}", repository.key(name)));
    }
    let source = format!("deb [signed-by={keyring}] {}/core:/stable:/v1.34/deb/ /", repository.url);
    host.sh(&format!("echo '{source}' >/etc/apt/sources.list.d/own.list"));
    drill.stage("at_boot 'apt-get update && apt-get install -y kubeadm && kubeadm join'");
    host.until("grep EXPKEYSIG /var/log/cloud-init-output.log");
    host.run("joinctl why $N --fix --yes -o json").says("Fixed, as");
    let keys = repository.keys(host, &format!("cat {keyring}"));
    assert!([RENEWED, "valid other@example.test"].iter().all(|key| keys.contains(&(*key).to_owned())), "{keys:?}");

    repository.rename_minor("v1.36", "hidden");
    let fixed = host.sh(&format!("sha256sum {keyring}"));
    host.add(&repository.flag()).ready();
    assert_eq!(host.sh(&format!("sha256sum {keyring}")), fixed);
}

#[test]
fn an_expired_key_that_rpm_holds_is_replaced() {
    let (host, repository) = (Host::from_image("rpm"), ExpiredRepository::serve("rpm"));
    host.sh(&format!("echo '{}' >/root/key; rpm --import /root/key", repository.key("expired")));
    host.add(&repository.flag()).ready();
    let keys = repository.keys(&host, "rpm -q --qf '%{DESCRIPTION}\\n' gpg-pubkey");
    assert_eq!(keys.iter().filter(|key| !key.contains("lab")).collect::<Vec<_>>(), [RENEWED]);
}

/// Debian 13's sqv would refuse the renewed copy alone, since the repository was signed before the renewal.
#[test]
fn an_expired_key_is_renewed_at_first_boot() {
    let repository = ExpiredRepository::serve("deb");
    let generated = run(&format!("joinctl cloud-init --os debian-13 --ttl 10m {}", repository.flag()));
    let host = Host::from_user_data(generated.exits(0).stdout.as_bytes());
    host.try_sh("cloud-init status --wait || { tail -n 40 /var/log/cloud-init-output.log; false; }").exits(0);
    assert!(host.has_node());
    assert_eq!(repository.keys(&host, "cat /etc/apt/keyrings/kubernetes.asc")[0], RENEWED);
}

#[test]
fn no_fix_drops_a_setting_of_containerd_and_no_output_shows_one() {
    let drill = Drill::fresh();
    let host = &drill.host;
    let hosts = "/etc/containerd/certs.d/docker.io/hosts.toml";
    host.sh(&format!(
        r#"mkdir -p $(dirname {hosts})
        printf 'version = 2\nroot = "/var/data/containerd"\n[plugins."io.containerd.grpc.v1.cri".registry.headers]\nX-Art-Api = ["PLANTED"]\n' >{CONFIG}
        printf 'server = "https://hub.test"\n[header]\nX-Art-Api = "PLANTED"\n' >{hosts}"#
    ));
    let add = "joinctl add $N --registry-mirror docker.io=https://mirror.test";
    for output in ["text", "json", "html"] {
        host.run(&format!("{add} --dry-run -o {output}"))
            .exits(0)
            .says("SystemdCgroup")
            .never_says("PLANTED")
            .never_says("/var/data");
    }
    // If a pod is slow to start, -v also lists the folders that joinctl looks at. So this checks for the config's line.
    host.run(&format!("{add} -v -o json")).ready().never_says("PLANTED").never_says("root = ");
    host.sh(&format!("grep PLANTED {CONFIG}; grep PLANTED {hosts}; grep mirror.test {hosts}"));
    drill.stage("host_pod; kubectl wait --for condition=Ready pod/$N --timeout 90s");
    let running = "for pid in $(grep -lx sleep /proc/[0-9]*/comm | cut -d/ -f3); do grep -l 9999 /proc/$pid/cmdline || true; done";
    let (pods, good) = (host.sh(running), host.sh(&format!("cat {CONFIG}")));
    assert_eq!(pods.lines().count(), 1);

    host.sh(&format!("echo 'x = \"unclosed' >>{CONFIG}; systemctl restart containerd || true"));
    let refused = host.run("joinctl why $N --fix --yes -o json");
    refused.blocked_by("runtime.bad-config").says(&format!("line {} of {CONFIG}", good.lines().count() + 1));
    assert_eq!(refused.step_names(), [""; 0]);
    assert_eq!(host.sh(&format!("cat {CONFIG}")), format!("{good}\nx = \"unclosed"));

    host.sh(&format!("sed -i '$d; /^version/p' {CONFIG}"));
    // `why` looks at containerd's folders, so their paths are among the commands that -v prints.
    host.run("joinctl why $N --fix --yes -v -o json").says("Fixed, as").never_says("PLANTED").never_says("root = ");
    assert_eq!(host.sh(&format!("cat {CONFIG}")), good);
    assert_eq!(host.sh(running), pods);
}

#[test]
fn a_full_file_system_is_named_and_nothing_is_left_on_it() {
    let host = Host::boot();
    host.sh(&format!(
        "mkdir -p /etc/containerd; mount -t tmpfs -o size=16k full /etc/containerd; echo 'version = 2' >{CONFIG}
        cat /dev/zero >/etc/containerd/filler || true"
    ));
    let refused = host.add("");
    refused.never_says("crictl").blocked_by("host.disk-full").says("df -h /etc/containerd");
    assert_eq!(host.sh(&format!("ls /etc/containerd; cat {CONFIG}")), "config.toml\nfiller\nversion = 2");
}

#[test]
fn create_takes_the_newest_version_that_is_served_and_keeps_the_one_that_it_began_with() {
    let [host] = &Host::apart();
    let rpm = Host::from_image("rpm");
    let planned = |on: &Host, flags: &str| {
        let trust = format!("SSL_CERT_FILE={}/pki/ca.crt", cache());
        on.run(&format!("{trust} joinctl create $N --kubeconfig $T/kubeconfig --dry-run {flags}"))
    };
    let before = [host.snapshot(), rpm.snapshot()];
    for (on, flags) in [(host, ""), (&rpm, ""), (host, "--offline"), (&rpm, "--offline")] {
        planned(on, flags).exits(0).says("Start a cluster of Kubernetes 1.34.3");
    }
    before.iter().for_each(|snapshot| snapshot.assert_unchanged());
    let older = "--package-repo https://mirror.test/core:/stable:/v1.33/deb";
    planned(host, older).exits(0).says("Start a cluster of Kubernetes 1.33.4");
    planned(host, "--package-repo https://mirror.test/absent").exits(1).says("packages.repo-gone");

    host.sh("echo 'DPkg::Pre-Invoke { false; };' >/etc/apt/apt.conf.d/99fail");
    host.run(&format!("joinctl create $N {older}")).exits(1).says("[packages]");
    planned(host, "").exits(0).says("Start a cluster of Kubernetes 1.33.4");
}
