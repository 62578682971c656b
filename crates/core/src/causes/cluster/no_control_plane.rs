use crate::causes::pattern::Pattern;
use crate::causes::{Cause, recovery, shared};

pub static CAUSE: Cause = Cause {
    name: "cluster.no-control-plane",
    title: "The cluster has no control plane to join yet",
    explanation: "The node waits for a cluster that is not up. No machine has the etcd and control plane roles, the \
        first server has not finished starting, or the bootstrap machine no longer serves the node's config.",
    check: "Look at the first control plane machine, not at this node: `kubectl get --raw /readyz` must answer \
        there.",
    advice: "Bring up the first control plane, with every role that the platform needs, and fix whatever stops it. \
        The waiting nodes then join by themselves.",
    explained_by: &["etcd.down", "etcd.no-quorum", "machine.not-provisioned", "cloud.permission-denied"],
    recovered_by: &[recovery::REGISTERED],
    patterns: &[
        Pattern::new(
            80,
            concat!(
                r"waiting for (at least one control ?plane|etcd,? (and )?control ?plane|(a )?viable init node",
                r"|bootstrap etcd to be available)|Cluster must have at least one etcd plane host: please specify",
                r"|must have at least one (control ?plane|master|controller)",
                r"|no (control.?plane|master|controller) (nodes?|hosts?|machines?) (are |is |were )?(found",
                r"|available|defined|registered|exist)|groups\.get\( ?'kube_control_plane' ?\) != ",
                r"|groups\W+kube.(master|control_plane)\W+ length ?> ?0"
            ),
        ),
        Pattern::new(
            62,
            concat!(
                r"etcd and control ?plane nodes? (have|has|need|needs) to be registered",
                r"|cluster is not ready for registering|WaitingForControlPlane(Available|Initiali[sz]ed)",
                r"|WaitingForKubeadmInit|ControlPlaneInitialized\b.{0,12}False",
                r"|Waiting for (the )?(Cluster )?control ?plane to be (initiali[sz]ed|available)",
                r"|control ?plane (is )?not (yet )?initiali[sz]ed",
                r"|etcd is waiting to join the cluster, if this node is the first|please run .talosctl bootstrap"
            ),
        ),
        shared::CONFIG_SERVER_FAILS.odds(56),
        Pattern::new(
            34,
            concat!(
                r":22623\b.*(connection refused|EOF)|Managed etcd cluster not yet initialized.*(fail|error)",
                r"|apiserver not ready"
            ),
        ),
    ],
    ..Cause::BLANK
};
