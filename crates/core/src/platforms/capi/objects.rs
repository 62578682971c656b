//! Reads Cluster API's and HyperShift's objects. v1beta1 and v1beta2 keep the same things in different places.

use joinctl_model::facts::capi::{Condition, Hosted, MachineObject, Object, Reference};
use serde_json::Value;

pub(super) const MACHINE_POOL_LABEL: &str = "cluster.x-k8s.io/pool-name";
const STARTUP_ANNOTATION: &str = "hypershift.openshift.io/machine-health-check-node-startup-timeout";

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn present(value: &Value) -> Option<String> {
    let text = text(value);
    if text.is_empty() { None } else { Some(text) }
}

fn time(value: &Value) -> Option<i64> {
    let time = humantime::parse_rfc3339(value.as_str()?).ok()?;
    time.duration_since(std::time::UNIX_EPOCH).ok()?.as_secs().try_into().ok().filter(|seconds| *seconds > 0)
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn object(kind: &str, value: &Value) -> Object {
    let meta = &value["metadata"];
    let spec = &value["spec"];
    let status = &value["status"];
    let places = [status, &status["v1beta2"], &status["deprecated"]["v1beta1"]];
    let conditions = || places.into_iter().flat_map(|place| items(&place["conditions"]));
    let failure = places.into_iter().find_map(|place| {
        let parts: Vec<String> =
            ["failureReason", "failureMessage"].iter().filter_map(|key| present(&place[key])).collect();
        (!parts.is_empty()).then(|| parts.join(": "))
    });
    let created = time(&meta["creationTimestamp"]).unwrap_or_default();
    let traces = conditions().map(|held| &held["lastTransitionTime"]).chain([&status["lastUpdated"]]);
    let state = ["phase", "vmState", "instanceState"].iter().find_map(|key| present(&status[key]));
    // HyperShift reads `pausedUntil` as a Go boolean or as a date, and says in a condition whether the date has passed.
    let is_inactive = conditions().any(|held| held["type"] == "ReconciliationActive" && held["status"] == "False");
    let is_paused_until = spec["pausedUntil"]
        .as_str()
        .is_some_and(|until| is_inactive || ["1", "t", "T", "true", "True", "TRUE"].contains(&until));
    let replicas = spec["replicas"].as_u64().or(spec["autoScaling"]["min"].as_u64()).unwrap_or_default();
    Object {
        kind: kind.to_owned(),
        namespace: text(&meta["namespace"]),
        name: text(&meta["name"]),
        created,
        first_seen: traces.filter_map(time).fold(created, i64::min),
        is_deleting: !meta["deletionTimestamp"].is_null(),
        is_paused: spec["paused"] == true
            || is_paused_until
            || !meta["annotations"]["cluster.x-k8s.io/paused"].is_null(),
        replicas: replicas.try_into().unwrap_or(usize::MAX),
        machines: 0,
        provider_id: text(&spec["providerID"]),
        state: state.unwrap_or_default(),
        failure,
        conditions: conditions()
            .map(|held| Condition {
                kind: text(&held["type"]),
                status: text(&held["status"]),
                severity: text(&held["severity"]),
                reason: text(&held["reason"]),
                message: text(&held["message"]),
            })
            .collect(),
        addresses: items(&status["addresses"]).iter().map(|one| (text(&one["type"]), text(&one["address"]))).collect(),
    }
}

pub fn availability_changed(deployment: &Value) -> i64 {
    let available = items(&deployment["status"]["conditions"]).iter().find(|held| held["type"] == "Available");
    time(available.map_or(&deployment["metadata"]["creationTimestamp"], |held| &held["lastTransitionTime"]))
        .unwrap_or_default()
}

pub(super) fn reference(value: &Value) -> Option<Reference> {
    let group =
        present(&value["apiGroup"]).or_else(|| Some(value["apiVersion"].as_str()?.split_once('/')?.0.to_owned()));
    Some(Reference { group: group?, kind: present(&value["kind"])?, name: present(&value["name"])? })
}

pub(super) fn machine(value: &Value) -> MachineObject {
    let spec = &value["spec"];
    let status = &value["status"];
    let object = object("Machine", value);
    MachineObject {
        provider_id: text(&spec["providerID"]),
        node: present(&status["nodeRef"]["name"]),
        is_control_plane: !value["metadata"]["labels"]["cluster.x-k8s.io/control-plane"].is_null(),
        is_provisioned: status["infrastructureReady"] == true
            || status["initialization"]["infrastructureProvisioned"] == true
            || ["Provisioned", "Running"].contains(&object.state.as_str()),
        is_pooled: !value["metadata"]["labels"][MACHINE_POOL_LABEL].is_null(),
        data_name: present(&spec["bootstrap"]["dataSecretName"]),
        bootstrap: reference(&spec["bootstrap"]["configRef"]),
        infrastructure: reference(&spec["infrastructureRef"]),
        object,
    }
}

/// Of a NodePool or a HostedCluster. Zero switches the timeout off.
pub(super) fn startup_seconds(value: &Value) -> Option<i64> {
    let timeout = humantime::parse_duration(value["metadata"]["annotations"][STARTUP_ANNOTATION].as_str()?).ok()?;
    timeout.as_secs().try_into().ok().filter(|seconds| *seconds > 0)
}

pub(super) fn lacks_machines(owner: &Object, value: &Value) -> bool {
    let spec = &value["spec"];
    let platform = &spec["platform"];
    let has_template = [&spec["machineTemplate"], &spec["machineTemplate"]["spec"]]
        .iter()
        .any(|template| template["infrastructureRef"]["name"].is_string())
        || spec["infrastructureTemplate"].is_object();
    let has_too_few = owner.machines < owner.replicas && !owner.is_deleting;
    has_too_few
        && match owner.kind.as_str() {
            // The user brings these pools' nodes.
            "NodePool" => platform["type"] != "None" && platform["ibmcloud"]["providerType"] != "UPI",
            // Not every provider gives a pool's VMs a Machine each.
            "MachinePool" => {
                value["status"]["replicas"].as_u64().unwrap_or_default() < spec["replicas"].as_u64().unwrap_or_default()
            }
            "MachineDeployment" | "MachineSet" => true,
            // A control plane adds a Machine only when the last is well, and one that is managed or hosted has none.
            _ => owner.machines == 0 && has_template,
        }
}

pub(super) fn hosted(namespace: &str, name: &str, value: &Value) -> Hosted {
    Hosted {
        namespace: namespace.to_owned(),
        name: name.to_owned(),
        kubeconfig_name: present(&value["status"]["kubeconfig"]["name"]).unwrap_or(format!("{name}-admin-kubeconfig")),
        ssh_key_name: present(&value["spec"]["sshKey"]["name"]).unwrap_or(format!("{name}-ssh-key")),
    }
}
