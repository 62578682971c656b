//! Nothing in the lab enforces a network policy, so a real filter does what each would. The CRDs take anything.

use joinctl_lab::{ClusterChange, Drill};

#[test]
fn silence_that_a_policy_may_intend_is_no_blocker() {
    let _alone = ClusterChange::new(
        ":",
        &format!("kubectl delete clusterrole -l lab=machines\n{}", super::REMOVE_CRDS_AND_CONTROLLERS),
    );
    let mut drill = Drill::joined();
    let inside_pods = r#"node 'for pod in /run/netns/cni-*; do
        echo "table inet shut { chain out { type filter hook output priority 0; tcp dport 443 drop; }; }" | nsenter --net=$pod nft -f -
    done'"#;
    let policy = |group: &str, version: &str, kind: &str, plural: &str| {
        format!(
            r#"kubectl delete crd -l lab=machines --wait=false
            jq -n '{{apiVersion: "apiextensions.k8s.io/v1", kind: "CustomResourceDefinition", metadata: {{name: "{plural}.{group}", labels: {{lab: "machines"}}}},
                spec: {{group: "{group}", scope: "Cluster", names: {{kind: "{kind}", plural: "{plural}"}},
                versions: [{{name: "{version}", served: true, storage: true, schema: {{openAPIV3Schema: {{type: "object"}}}}}}]}}}}' | kubectl create -f -
            kubectl wait crd {plural}.{group} --for condition=Established
            kubectl create --raw /apis/{group}/{version}/{plural} -f - <<<'{{"apiVersion": "{group}/{version}", "kind": "{kind}", "metadata": {{"name": "deny"}}}}'"#
        )
    };
    drill.with("$N --no-peers");
    drill.fault("pods-shut-in", &format!("running_pod; {inside_pods}"), "node.network-failing service");
    for (group, version, kind, plural) in [
        ("crd.projectcalico.org", "v1", "GlobalNetworkPolicy", "globalnetworkpolicies"),
        ("cilium.io", "v2", "CiliumClusterwideNetworkPolicy", "ciliumclusterwidenetworkpolicies"),
    ] {
        drill.oddity(plural, &policy(group, version, kind, plural)).says(&format!("{plural}.{group}/deny may block"));
    }

    drill.stage(
        r#"kubectl delete ciliumclusterwidenetworkpolicies deny
        kubectl create clusterrole $N --verb get,list --resource nodes,nodes/proxy,pods,events,services,configmaps,leases,endpointslices,networkpolicies.networking.k8s.io
        kubectl create clusterrolebinding $N --clusterrole $N --user $N; kubectl label clusterrole,clusterrolebinding $N lab-host=$N lab=machines
        kubectl config view --raw -o json | jq '.users[0].user.as = env.N' >$T/limited"#,
    );
    drill.fault("pods-shut-in-by-no-policy", "", "node.network-failing service");
    drill.under("KUBECONFIG=$T/limited");
    drill.oddity("policies-unreadable", "").says("the network policies could not be listed");
}
