//! Which cloud controllers a cluster has, wherever they run.

/// A leader's Lease that is being renewed.
pub struct HeldLease {
    pub namespace: String,
    pub name: String,
}

const LEASE: &str = "cloud-controller-manager";

/// `workloads` are DaemonSets and Deployments, as `namespace/name`. A controller that is a static pod, is part of a
/// platform or runs beside a hosted control plane shows only by its Lease.
pub fn controllers(workloads: impl IntoIterator<Item = String>, leases: &[HeldLease]) -> Vec<String> {
    let mut found: Vec<String> =
        workloads.into_iter().filter(|name| name.contains("cloud-controller") && !name.contains("operator")).collect();
    let leases = leases.iter().filter(|lease| lease.name.ends_with(LEASE));
    let (built_in, others): (Vec<_>, Vec<_>) =
        leases.partition(|lease| super::ALL.iter().any(|platform| (platform.owns_lease)(lease)));
    // Each workload is taken to hold one of the others.
    let unclaimed = others.into_iter().skip(found.len());
    let holders = built_in.into_iter().chain(unclaimed);
    found.extend(holders.map(|lease| format!("the holder of the Lease {}/{}", lease.namespace, lease.name)));
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_controller_counts_once_wherever_it_runs() {
        let added = "kube-system/hcloud-cloud-controller-manager";
        let usual = "kube-system/cloud-controller-manager";
        let hosted = "openshift-cloud-controller-manager/cloud-controller-manager";
        let cases: [(&[&str], &[&str], usize); 6] = [
            (&["kube-system/coredns"], &["kube-system/kube-controller-manager"], 0),
            (&[added], &[usual], 1),
            (&[], &[usual], 1),
            (&[], &[hosted, "openshift-cloud-controller-manager-operator/cluster-cloud-controller-manager-leader"], 1),
            (&[added], &[hosted], 2),
            (&[added], &[usual, "kube-system/rke2-cloud-controller-manager"], 2),
        ];
        for (workloads, leases, count) in cases {
            let held = leases.iter().filter_map(|lease| lease.split_once('/'));
            let held: Vec<_> =
                held.map(|(namespace, name)| HeldLease { namespace: namespace.into(), name: name.into() }).collect();
            let found = controllers(workloads.iter().map(ToString::to_string), &held);
            assert_eq!(found.len(), count, "{found:?}");
        }
    }
}
