//! `why` and `dump` on machines that some other system joins. Each page in docs/platforms says what stands in for what.

pub mod clouds;
mod cluster_api;
mod cyclecloud;
mod konnectivity;
mod kubespray;
mod links;
mod policies;
mod rancher;

/// Polls and prints what is left, since the wait of `kubectl delete` can hang without a word.
const REMOVE_CRDS_AND_CONTROLLERS: &str = r#"kubectl delete crd -l lab=machines --wait=false
    kubectl delete deployment -A -l lab-controller --cascade=foreground --wait=false
    until left=$(kubectl get crd -l lab=machines -o name && kubectl get deployment -A -l lab-controller -o name) && [[ -z $left ]]
    do echo "left: $left"; sleep 1; done"#;
