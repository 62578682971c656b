//! What the cluster says of a host, found without joinctl.

use serde_json::Value;

use crate::outcome::list;
use crate::{Finding, Host};

/// The API server answers plain HTTP with 400, which shows that the Service led to it.
const PROBE: &str = r#"
    kubectl delete pod probe-$N --ignore-not-found --force
    kubectl run probe-$N --image registry.k8s.io/toolbox:1 --restart Never -l lab-host=$N \
        --overrides '{"spec": {"nodeName": "'$NODE'", "tolerations": [{"operator": "Exists"}]}}' \
        --env "SERVICE=$SERVICE" \
        -- sh -c 'until wget -T 2 http://${SERVICE:-$KUBERNETES_SERVICE_HOST}:443/ 2>&1 | grep "400 Bad"; do echo no answer; sleep 0.5; done'"#;

impl Host {
    #[track_caller]
    pub fn node(&self) -> Value {
        self.get("node $N")
    }

    #[track_caller]
    fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.desk(&format!("kubectl get {what} -o json"))).unwrap()
    }

    #[track_caller]
    pub fn has_node(&self) -> bool {
        !self.desk("kubectl get node $N --ignore-not-found -o name").is_empty()
    }

    /// The bootstrap tokens that joinctl made for this host.
    #[track_caller]
    pub fn tokens(&self) -> Vec<Value> {
        let mut tokens = list(&self.get("secret -n kube-system")["items"]);
        tokens.retain(|token| {
            token["metadata"]["annotations"]["joinctl/node"].as_str().is_some_and(|node| node.starts_with(&self.name))
        });
        tokens
    }

    /// No token is left, and no verification pod that is not on its way out.
    #[track_caller]
    pub fn assert_nothing_left(&self) {
        assert_eq!(self.tokens(), [] as [Value; 0], "a token was left");
        let pods = self.desk(
            r#"kubectl get pod -n kube-system -o json | jq -r '.items[] | select(.spec.nodeName // "" | startswith(env.N))
                | .metadata | select(.deletionTimestamp == null) | .name | select(startswith("joinctl-verify-"))'"#,
        );
        assert_eq!(pods, "", "a verification pod was left");
    }

    /// The Node is Ready, a new pod on it reaches a Service, its log can be read, and joinctl left nothing behind.
    /// The pod finds the Service by its name wherever CoreDNS is within reach.
    #[track_caller]
    pub fn assert_works(&self) {
        self.assert_works_as("$N");
    }

    #[track_caller]
    pub fn assert_works_as(&self, node: &str) {
        self.assert_nothing_left();
        self.desk_until(&format!("kubectl wait --for condition=Ready node/{node} --timeout 10s"));
        let service = if self.has_cluster_dns() { "kubernetes.default.svc.cluster.local." } else { "" };
        self.desk(&format!("NODE={node} SERVICE={service}{PROBE}"));
        self.desk_until(
            "kubectl logs probe-$N --request-timeout 5s | tail -n 1 | tee $T/log; grep -q '400 Bad' $T/log",
        );
        self.desk("kubectl delete pod probe-$N --force");
    }

    /// `joinctl add` succeeds and gives a working node.
    #[track_caller]
    pub fn assert_joins(&self, flags: &str) {
        self.add(flags).ready();
        self.assert_works();
    }

    /// `joinctl add` refuses with this cause, and changes nothing on the host or in the cluster.
    #[track_caller]
    pub fn assert_refused(&self, flags: &str, cause: &str) -> Finding {
        let before = self.snapshot();
        let finding = self.add(flags).blocked_by(cause);
        before.assert_unchanged();
        self.assert_nothing_left();
        assert!(!self.has_node(), "a refused host became a Node");
        finding
    }
}
