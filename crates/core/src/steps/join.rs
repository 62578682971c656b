//! `kubeadm join`, and what clears the way for it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use joinctl_model::facts::cluster::Taint;
use joinctl_model::facts::host::Host;
use joinctl_model::formats::certs;
use joinctl_model::formats::containerd::SOCKET;
use joinctl_model::shell;
use joinctl_model::spec::{NodeSpec, Role};
use joinctl_model::step::{Action, Step, StepKind};
use serde_json::json;

use super::marks::LEFTOVERS;
use super::{NodeSetup, kernel, remote};

const CONFIG: &str = "/run/joinctl/join.yaml";
const DISCOVERY: &str = "/run/joinctl/discovery.yaml";
const RESOLVED: &str = "/run/systemd/resolve/resolv.conf";
const KUBELET_PKI: &str = "/var/lib/kubelet/pki/";

/// `identity` is shell that sets `$node_name` and `$node_ip`.
///
/// The CA is handed over in a file. That pins it, and unlike token discovery needs neither anonymous access nor the signer.
pub(crate) fn join(setup: &NodeSetup, identity: &str) -> Step {
    let title = format!("Join {} with a short-lived token", setup.cluster.endpoint());
    Step::new(StepKind::Join, title, Action::Join(commands(setup, identity)))
}

pub(crate) fn commands(setup: &NodeSetup, identity: &str) -> String {
    let request = setup.request;
    let (endpoint, ca) = (setup.cluster.endpoint(), setup.cluster.ca().unwrap_or_default());
    let discovery = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "join",
        "contexts": [{"name": "join", "context": {"cluster": "join", "user": "join"}}],
        "clusters": [{"name": "join", "cluster": {"server": endpoint, "certificate-authority-data": STANDARD.encode(&ca)}}],
    });
    let flags: String = kubelet_flags(&request.spec)
        .iter()
        .map(|(name, value)| format!("    - {{name: {name}, value: \"{value}\"}}\n"))
        .collect();
    let control_plane = if request.spec.is_control_plane() {
        "controlPlane: {localAPIEndpoint: {advertiseAddress: '$node_ip'}}\n"
    } else {
        ""
    };
    // kubeadm is to reach the API server the way that the kubelet will.
    let proxy = match setup.host.map(|host| host.proxies().env("kubelet").proxy_for(&endpoint)) {
        Some(Some(_)) if request.spec.egress.http_proxy.is_none() => "",
        _ => "unset HTTPS_PROXY https_proxy\n",
    };
    let shared_resolv_conf =
        setup.cluster.kubelet_config()["resolvConf"].as_str().filter(|path| !path.is_empty()).map(shell::quote);
    let missing_resolv_conf =
        shared_resolv_conf.map(|path| format!("[ -e {path} ] || resolv_conf=/etc/resolv.conf\n")).unwrap_or_default();
    let preflight = kernel::preflight_flags(setup);
    let (pins, taints, wait) =
        (certs::pins(&ca).join(" "), json!(first_taints(&request.spec)), request.options.wait_timeout.as_secs());
    format!(
        r#"{identity}resolv_conf=
{missing_resolv_conf}if [ -e {RESOLVED} ] && grep -qs '^nameserver 127.0.0.53' /etc/resolv.conf; then resolv_conf={RESOLVED}; fi
install -d -m 700 /run/joinctl
trap 'rm -f {CONFIG} {DISCOVERY}' EXIT
# Only this CA is trusted: {pins}
install -m 600 /dev/null {DISCOVERY}
printf '%s\n' {} "users: [{{name: join, user: {{token: '$token'}}}}]" >{DISCOVERY}
install -m 600 /dev/null {CONFIG}
cat >{CONFIG} <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  file: {{kubeConfigPath: {DISCOVERY}}}
  tlsBootstrapToken: "$token"
timeouts: {{discovery: {wait}s, kubeletHealthCheck: {wait}s, tlsBootstrap: {wait}s}}
{control_plane}nodeRegistration:
  name: "$node_name"
  criSocket: {SOCKET}
  taints: {taints}
  kubeletExtraArgs:
{flags}${{node_ip:+    - name: node-ip
      value: '$node_ip'}}
${{resolv_conf:+    - name: resolv-conf
      value: $resolv_conf}}
END
{proxy}[ "$(systemctl is-enabled kubelet)" != masked ] || systemctl unmask kubelet
systemctl -q --no-reload enable kubelet
kubeadm join --config {CONFIG}{preflight}
"#,
        shell::quote(
            &discovery
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, value)| format!("{key}: {value}"))
                .collect::<Vec<_>>()
                .join("\n")
        )
    )
}

/// Ends the `kubeadm join` that joinctl started, if it still runs.
pub fn abandon() -> String {
    format!("{}abandon_join {CONFIG} {DISCOVERY}\n", remote::body(include_str!("abandon_join.sh")))
}

/// The kubelet's own certificates and keys. It puts the time into the names of those that it renews.
fn is_kubelet_certificate(path: &str) -> bool {
    let name = path.strip_prefix(KUBELET_PKI).unwrap_or_default();
    let is_renewed = ["kubelet-client-", "kubelet-server-"].iter().any(|start| name.starts_with(start));
    (is_renewed && name.ends_with(".pem")) || ["kubelet.crt", "kubelet.key"].contains(&name)
}

/// For a machine that is not a working member: a join that failed or hangs, or credentials for a Node that is gone.
pub(crate) fn clear_leftovers(host: &Host) -> Option<Step> {
    let present: Vec<&str> = LEFTOVERS.into_iter().filter(|path| host.presence(path).may_be_present()).collect();
    let hanging = host.kubeadm().running_join().map(|process| process.pid);
    if present.is_empty()
        && hanging.is_none()
        && !host.systemd().runs("kubelet")
        && !host.paths_under(KUBELET_PKI).any(is_kubelet_certificate)
    {
        return None;
    }
    let mut commands =
        hanging.map(|pid| format!("! grep -qsx kubeadm /proc/{pid}/comm || kill {pid}\n")).unwrap_or_default();
    commands += "systemctl stop kubelet 2>/dev/null || true\n";
    let files = LEFTOVERS.into_iter().chain(["/var/lib/kubelet/pki/kubelet.crt", "/var/lib/kubelet/pki/kubelet.key"]);
    commands += &format!("for file in {}; do\n  backup \"$file\"\n  rm -f \"$file\"\ndone\n", shell::words(files));
    commands += &format!("rm -f {KUBELET_PKI}kubelet-client-*.pem {KUBELET_PKI}kubelet-server-*.pem\n");
    Some(Step::script(StepKind::Leftovers, "Clear what an earlier join left", commands))
}

/// kubeadm leaves out its own taint when it is given a list.
pub(crate) fn first_taints(spec: &NodeSpec) -> Vec<Taint> {
    let key = "node-role.kubernetes.io/control-plane";
    let own = Taint { key: key.to_owned(), value: String::new(), effect: "NoSchedule".to_owned() };
    let mut taints: Vec<Taint> = spec.taints.iter().map(Taint::from).collect();
    if spec.role == Role::ControlPlane && !taints.contains(&own) {
        taints.push(own);
    }
    taints
}

/// Flags, unlike patches to the kubelet's config, survive `kubeadm upgrade node`.
pub(crate) fn kubelet_flags(spec: &NodeSpec) -> Vec<(&'static str, String)> {
    let own = spec.labels.iter().filter(|(key, _)| key.kubelet_may_set());
    let labels: Vec<String> = own.map(|(key, value)| format!("{key}={value}")).collect();
    let mut flags = Vec::new();
    if !labels.is_empty() {
        flags.push(("node-labels", labels.join(",")));
    }
    if let Some(reserved) = &spec.system_reserved {
        flags.push(("system-reserved", reserved.to_string()));
    }
    flags
}
