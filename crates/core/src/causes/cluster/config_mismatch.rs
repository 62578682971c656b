use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail, LogWeight, recovery};

pub static CAUSE: Cause = Cause {
    name: "cluster.config-mismatch",
    title: "The node's settings differ from those of the cluster",
    explanation: "Some settings must be the same on every server, or agree with what the cluster already uses: the \
        pod and Service ranges, the cluster's DNS address and domain, the IP families, the network plugin and the \
        datastore. This node, or its network plugin, has another value.",
    check: "Compare the node's flags and config file with those of a working server. k3s and RKE2 name each value \
        that differs just before the error.",
    advice: "Give this node the values that the cluster already has, then start it again. Do not change the running \
        servers to match it.",
    recovered_by: &[recovery::NODE_READY],
    patterns: &[
        Pattern::sure(r"critical configuration (value )?mismatch"),
        Pattern::new(
            90,
            concat!(
                r"critical configuration mismatched|inventory doesn't match the current cluster configuration",
                r"|specified in the flannel net config doesn't contain",
                r"|subnet \S+ does(n't| not) contain \S+ PodCIDR",
                r"|(cluster|service)-cidr: .* and (cluster|service)-cidr: .*must share the same IP version",
                r"|calico_pool_conf\.spec\.\w+ .*==",
                r"|(flannel.backend|backend type|cluster.domain|cluster.dns|cluster.name) mismatch",
                r"|(CIDR|range|DNS|domain) (does not|doesn't) match (the )?(cluster|server|existing)",
                r"|joining node has (a )?different|cluster (is|was) (configured|initialized) with (a )?different",
                r"|IPPool \S+ is not within the platform's configured pod network CIDR"
            ),
        )
        .unless(r"different version"),
        Pattern::new(
            72,
            concat!(
                r"unable to add a new control plane instance (to ",
                r"|on )?a cluster that doesn't have a stable controlPlaneEndpoint",
                r"|etcd (datastore )?(is )?disabled.*(join|401|bootstrap)",
                r"|(join|401|bootstrap|cluster).*etcd (datastore )?disabled",
                r"|this server is not (using|running) (embedded )?etcd",
                r"|dqlite.*(is not|not) (a )?(high.availability|HA)",
                r"|is not possible to join.*(high.availability|ha-cluster)|Ignoring non-\w+ subnet.*type=",
                r"|secrets.encrypt\w* .*hash does not match",
                r"|bootstrap data already found and encrypted with different token",
                r"|cluster-cidr: .* and node-ip: .*must share the same IP version"
            ),
        ),
        Pattern::new(40, r#"The recommended value for "(clusterDNS|clusterDomain)" in"#).warning(),
        Pattern::new(52, r"/server-bootstrap: 400 Bad Request"),
    ],
    details: &[
        Detail::new(r"configuration mismatched: (?<setting>[\w.-]*\w)", "the setting {setting} differs")
            .advice("Give {setting} the value that the first server has, then start this node again."),
        Detail::new(
            r#"subnet "?(?<network>[\da-f.:]+/\d+)"? .*contain "?(?<range>[\da-f.:]+/\d+)"#,
            "the plugin's network is {network}, and the node's pod range {range} is outside it",
        )
        .check("`kubectl get nodes -o custom-columns=NAME:.metadata.name,RANGE:.spec.podCIDR`")
        .advice(
            "Replace {network} in the network plugin's config with the cluster's pod range, which contains {range}.",
        ),
    ],
    log_weight: LogWeight::WhileFailing,
    ..Cause::BLANK
};
