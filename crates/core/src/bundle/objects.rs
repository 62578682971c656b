//! What is kept of each kind of Kubernetes object, for a person to read.

use joinctl_model::redact::{self, PLACEHOLDER};
use serde_json::Value;

use super::fields::{Fields, select};
use super::{cluster, logs};

#[derive(Clone, Copy)]
pub enum Kind {
    Csr,
    DaemonSet,
    Event,
    Lease,
    /// Any of Cluster API's and HyperShift's.
    Machinery,
    Node,
    Pod,
}

const CONDITION: &str = "lastHeartbeatTime lastTransitionTime message reason severity status type";
const CONTAINER: &str = "
    image imagePullPolicy name ports.containerPort ports.hostPort ports.protocol resources.limits resources.requests
    securityContext.privileged volumeMounts.mountPath volumeMounts.name volumeMounts.readOnly";
const POD_SPEC: &str = "
    dnsPolicy hostNetwork nodeName nodeSelector priorityClassName resources.limits resources.requests restartPolicy
    runtimeClassName serviceAccountName tolerations volumes.configMap.name volumes.csi.driver volumes.emptyDir
    volumes.hostPath volumes.name volumes.persistentVolumeClaim volumes.secret.secretName";
/// Without the message of one that has ended, which is its own last output.
const CONTAINER_STATUS: &str = "
    containerID image imageID lastState.terminated.exitCode lastState.terminated.finishedAt lastState.terminated.reason
    name ready restartCount started state.running state.terminated.exitCode state.terminated.finishedAt
    state.terminated.reason state.waiting";

const EVERY_KIND: &Fields = &[
    ("", "apiVersion kind"),
    (
        "metadata",
        "annotations creationTimestamp deletionTimestamp finalizers generation labels name namespace ownerReferences uid",
    ),
    ("status.conditions", CONDITION),
];
const CSR: &Fields =
    &[("spec", "expirationSeconds groups request signerName usages username"), ("status", "certificate")];
const DAEMON_SET: &Fields = &[
    ("spec", "selector updateStrategy"),
    ("spec.template.spec", POD_SPEC),
    ("spec.template.spec.containers", CONTAINER),
    ("spec.template.spec.initContainers", CONTAINER),
    ("status", "currentNumberScheduled desiredNumberScheduled numberAvailable numberReady updatedNumberScheduled"),
];
const EVENT: &Fields = &[(
    "",
    "count eventTime firstTimestamp involvedObject lastTimestamp message reason reportingComponent series source type",
)];
const LEASE: &Fields = &[("spec", "holderIdentity leaseDurationSeconds renewTime")];
const MACHINERY: &Fields = &[
    (
        "spec",
        "autoScaling bootstrap.configRef bootstrap.dataSecretName clusterName controlPlaneEndpoint controlPlaneRef
        failureDomain infrastructureRef paused pausedUntil platform.type providerID release.image replicas
        template.spec.bootstrap.configRef template.spec.infrastructureRef template.spec.version version",
    ),
    (
        "status",
        "addresses availableReplicas bootstrapReady controlPlaneReady dataSecretName failureMessage failureReason
        infrastructureReady initialization instanceState nodeRef observedGeneration phase ready readyReplicas replicas
        vmState",
    ),
    ("status.deprecated.v1beta1", "failureMessage failureReason"),
    ("status.deprecated.v1beta1.conditions", CONDITION),
    ("status.v1beta2.conditions", CONDITION),
];
const NODE: &Fields = &[
    ("spec", "podCIDR podCIDRs providerID taints unschedulable"),
    ("status", "addresses allocatable capacity daemonEndpoints images nodeInfo volumesAttached volumesInUse"),
];
const POD: &Fields = &[
    ("spec", POD_SPEC),
    ("spec.containers", CONTAINER),
    ("spec.initContainers", CONTAINER),
    ("status", "hostIP message phase podIP podIPs qosClass reason startTime"),
    ("status.containerStatuses", CONTAINER_STATUS),
    ("status.initContainerStatuses", CONTAINER_STATUS),
];

pub fn object(kind: Kind, object: &Value) -> Value {
    let own = match kind {
        Kind::Csr => CSR,
        Kind::DaemonSet => DAEMON_SET,
        Kind::Event => EVENT,
        Kind::Lease => LEASE,
        Kind::Machinery => MACHINERY,
        Kind::Node => NODE,
        Kind::Pod => POD,
    };
    let mut kept = select(object, &[EVERY_KIND, own].concat());
    let annotations = kept.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
    for (_, value) in annotations.into_iter().flatten().filter(|(key, _)| !cluster::keeps_annotation(key)) {
        *value = PLACEHOLDER.into();
    }
    trim_messages(&mut kept);
    redact::json(&mut kept);
    kept
}

fn trim_messages(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(trim_messages),
        Value::Object(fields) => {
            for (name, field) in fields {
                match field {
                    Value::String(text) if name == "message" || name == "failureMessage" => *text = logs::message(text),
                    _ => trim_messages(field),
                }
            }
        }
        _ => {}
    }
}
