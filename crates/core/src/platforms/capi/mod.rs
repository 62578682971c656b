//! Cluster API and HyperShift: which clusters a management cluster holds, and which of their machines need a diagnosis.

pub(crate) mod approver;
mod evidence;
mod objects;

use std::collections::{BTreeSet, HashMap};

use joinctl_model::facts::capi::{CapiMachine, Hosted, MachineObject, Object, Reference};
use joinctl_model::facts::cluster::Cluster;
use serde_json::Value;

pub use self::evidence::log_lines;
pub(crate) use self::evidence::{CapiEvidence, notes};
use self::objects::items;
pub use self::objects::{availability_changed, object};
use super::Platform;
use crate::context::HostContext;
use crate::context::profile::Profile;

pub(super) static PLATFORM: Platform = Platform {
    profile: Profile { name: "Cluster API", ..Profile::BLANK },
    annotations: &[
        "cluster.x-k8s.io/cluster-name",
        "cluster.x-k8s.io/machine",
        "cluster.x-k8s.io/paused",
        POOL_ANNOTATION,
    ],
    ..Platform::BLANK
};

const POOL_ANNOTATION: &str = "hypershift.openshift.io/nodePool";

/// The objects as the API server lists them.
#[derive(Default)]
pub struct Lists {
    pub hosted_clusters: Vec<Value>,
    pub pools: Vec<Value>,
    pub clusters: Vec<Value>,
    pub deployments: Vec<Value>,
    pub sets: Vec<Value>,
    pub machines: Vec<Value>,
    pub machine_pools: Vec<Value>,
    /// Of every kind that a Cluster refers to.
    pub control_planes: Vec<Value>,
}

/// One cluster that a management cluster runs.
pub struct Workload {
    /// `namespace/name`, of the HostedCluster or else the Cluster.
    pub title: String,
    /// Where its Machines are.
    pub namespace: String,
    pub cluster: Option<Object>,
    pub hosted: Option<Hosted>,
    /// One for each Machine, and one for each owner that has too few.
    pub capi_machines: Vec<CapiMachine>,
}

/// Where HyperShift puts a HostedCluster's control plane and Machines.
pub fn control_plane_namespace(namespace: &str, name: &str) -> String {
    format!("{namespace}-{}", name.replace('.', "-"))
}

fn field<'a>(value: &'a Value, part: &str, key: &str) -> &'a str {
    value[part][key].as_str().unwrap_or_default()
}

fn full_name(value: &Value) -> (&str, &str) {
    (field(value, "metadata", "namespace"), field(value, "metadata", "name"))
}

fn cluster_of(value: &Value) -> (&str, &str) {
    (field(value, "metadata", "namespace"), field(value, "spec", "clusterName"))
}

fn control_plane_of(cluster: &Value) -> Option<Reference> {
    objects::reference(&cluster["spec"]["controlPlaneRef"])
}

impl Lists {
    /// Each as its API group and kind. HyperShift's has no Machines.
    pub fn control_plane_kinds(&self) -> BTreeSet<(String, String)> {
        let references = self.clusters.iter().filter_map(control_plane_of);
        references
            .map(|reference| (reference.group, reference.kind))
            .filter(|(_, kind)| kind != "HostedControlPlane")
            .collect()
    }

    fn control_plane(&self, cluster: &Value) -> Option<(&str, &Value)> {
        let reference = control_plane_of(cluster)?;
        let name = (full_name(cluster).0, reference.name.as_str());
        let found =
            self.control_planes.iter().find(|value| value["kind"] == reference.kind && full_name(value) == name)?;
        Some((found["kind"].as_str()?, found))
    }

    pub fn workloads(&self, now: i64) -> Vec<Workload> {
        let hosted: BTreeSet<_> =
            self.hosted_clusters.iter().map(full_name).chain(self.pools.iter().map(cluster_of)).collect();
        let taken: Vec<String> =
            hosted.iter().map(|(namespace, name)| control_plane_namespace(namespace, name)).collect();
        let parts = self.deployments.iter().chain(&self.sets).chain(&self.machines).map(cluster_of);
        let plain: BTreeSet<_> = self.clusters.iter().map(full_name).chain(parts).collect();
        let plain = plain.into_iter().filter(|(namespace, _)| !taken.iter().any(|taken| taken == namespace));
        let named = hosted.into_iter().map(|id| (id, true)).chain(plain.map(|id| (id, false)));
        named.map(|(id, is_hosted)| self.workload(id, is_hosted, now)).collect()
    }

    fn workload(&self, id: (&str, &str), is_hosted: bool, now: i64) -> Workload {
        let namespace = if is_hosted { control_plane_namespace(id.0, id.1) } else { id.0.to_owned() };
        let is_own = |other: (&str, &str)| other.0 == namespace && (is_hosted || other.1 == id.1);
        let own = |list| Self::of(list, |value| is_own(cluster_of(value)));
        let hosted_cluster = self.hosted_clusters.iter().find(|value| is_hosted && full_name(value) == id);
        let cluster = self.clusters.iter().find(|value| is_own(full_name(value)));
        let control_plane = cluster.and_then(|cluster| self.control_plane(cluster));
        let cluster = cluster.map(|value| object("Cluster", value));
        let hosted = is_hosted.then(|| objects::hosted(id.0, id.1, hosted_cluster.unwrap_or(&Value::Null)));
        let ignition = hosted_cluster.and_then(|value| value["status"]["ignitionEndpoint"].as_str());
        let shared = CapiMachine {
            now,
            cluster: cluster.clone(),
            hosted: hosted.clone(),
            ignition: ignition.filter(|host| !host.is_empty()).map(str::to_owned),
            startup_seconds: hosted_cluster.and_then(objects::startup_seconds),
            ..CapiMachine::default()
        };
        let pools = Self::of(&self.pools, |value| is_hosted && cluster_of(value) == id);
        let owners = [
            ("NodePool", pools),
            ("MachineDeployment", own(&self.deployments)),
            ("MachineSet", own(&self.sets)),
            ("MachinePool", own(&self.machine_pools)),
        ];
        let owners = owners.into_iter().flat_map(|(kind, values)| values.into_iter().map(move |value| (kind, value)));
        let capi_machines =
            Tree::new(owners.chain(control_plane).collect()).capi_machines(&own(&self.machines), &shared);
        Workload { title: format!("{}/{}", id.0, id.1), namespace, cluster, hosted, capi_machines }
    }

    fn of(list: &[Value], keeps: impl Fn(&Value) -> bool) -> Vec<&Value> {
        list.iter().filter(|value| keeps(value)).collect()
    }
}

/// What makes Machines, from the top down.
struct Tree<'a> {
    owners: Vec<(&'a str, &'a Value)>,
    places: HashMap<(&'a str, &'a str), usize>,
}

impl<'a> Tree<'a> {
    fn new(owners: Vec<(&'a str, &'a Value)>) -> Self {
        let places = owners.iter().enumerate().map(|(place, (kind, value))| ((*kind, full_name(value).1), place));
        Self { places: places.collect(), owners }
    }

    /// An owner is always of a higher kind, so that no references can make a loop.
    fn parent(&self, kind: &str, value: &Value) -> Option<usize> {
        let meta = &value["metadata"];
        let named = |owner: &'a str, label: &str| {
            let reference = items(&meta["ownerReferences"]).iter().find(|reference| reference["kind"] == owner);
            let name = reference.map_or(&meta["labels"][label], |reference| &reference["name"]).as_str()?;
            self.places.get(&(owner, name)).copied()
        };
        let pool = || {
            let noted = meta["annotations"][POOL_ANNOTATION].as_str().and_then(|pool| pool.rsplit('/').next());
            self.places.get(&("NodePool", noted.unwrap_or(full_name(value).1))).copied()
        };
        let deployment = || named("MachineDeployment", "cluster.x-k8s.io/deployment-name").or_else(pool);
        let direct = || {
            let references = items(&meta["ownerReferences"]);
            let is_named = |kind: &str, owner| {
                references.iter().any(|one| one["kind"] == kind && one["name"] == full_name(owner).1)
            };
            self.owners.iter().position(|(kind, owner)| is_named(kind, owner))
        };
        match kind {
            "Machine" => named("MachineSet", "cluster.x-k8s.io/set-name")
                .or_else(deployment)
                .or_else(|| named("MachinePool", objects::MACHINE_POOL_LABEL))
                .or_else(direct),
            "MachineSet" => deployment(),
            "MachineDeployment" => pool(),
            _ => None,
        }
    }

    /// From the top down, ending in `place` itself.
    fn chain(&self, place: Option<usize>) -> Vec<usize> {
        let up = |place: &usize| self.owners.get(*place).and_then(|(kind, value)| self.parent(kind, value));
        let mut chain: Vec<usize> = std::iter::successors(place, up).collect();
        chain.reverse();
        chain
    }

    fn capi_machines(&self, machines: &[&Value], shared: &CapiMachine) -> Vec<CapiMachine> {
        let mut objects: Vec<Object> = self.owners.iter().map(|(kind, value)| object(kind, value)).collect();
        let machines: Vec<(MachineObject, Vec<usize>)> =
            machines.iter().map(|value| (objects::machine(value), self.chain(self.parent("Machine", value)))).collect();
        for place in machines.iter().flat_map(|(_, chain)| chain) {
            objects.get_mut(*place).into_iter().for_each(|owner| owner.machines += 1);
        }
        let with_values = objects.iter().zip(&self.owners).enumerate();
        let short: Vec<Vec<usize>> = with_values
            .filter(|(_, (owner, (_, value)))| objects::lacks_machines(owner, value))
            .map(|(place, _)| self.chain(Some(place)))
            .collect();
        let lowest =
            short.iter().filter(|chain| !short.iter().any(|other| other != *chain && other.starts_with(chain)));
        let capi_machine = |machine, chain: &[usize]| CapiMachine {
            owners: chain.iter().filter_map(|place| objects.get(*place).cloned()).collect(),
            machine,
            startup_seconds: chain
                .first()
                .and_then(|top| objects::startup_seconds(self.owners.get(*top)?.1))
                .or(shared.startup_seconds),
            ..shared.clone()
        };
        let lacking: Vec<CapiMachine> = lowest.map(|chain| capi_machine(None, chain)).collect();
        lacking
            .into_iter()
            .chain(machines.into_iter().map(|(machine, chain)| capi_machine(Some(machine), &chain)))
            .collect()
    }
}

impl Workload {
    /// The Secrets that may hold its kubeconfig, as namespace, name and key. HyperShift's first leads in from outside.
    pub fn kubeconfig_secrets(&self) -> Vec<(String, String, &'static str)> {
        let hosted = self.hosted.iter().flat_map(|hosted| {
            [
                (hosted.namespace.clone(), hosted.kubeconfig_name.clone(), "kubeconfig"),
                (self.namespace.clone(), "admin-kubeconfig".to_owned(), "kubeconfig"),
            ]
        });
        let name =
            self.cluster.as_ref().map_or(self.title.rsplit('/').next().unwrap_or_default(), |cluster| &cluster.name);
        hosted.chain([(self.namespace.clone(), format!("{name}-kubeconfig"), "value")]).collect()
    }

    /// `seen` is the workload cluster, and the names in it that need attention. Without it, the Machine's conditions decide.
    pub fn lacks_node(capi_machine: &CapiMachine, seen: Option<(&Cluster, &[String])>) -> bool {
        let Some((machine, node)) =
            capi_machine.machine.as_ref().and_then(|machine| Some((machine, machine.node.as_ref()?)))
        else {
            return true;
        };
        match seen {
            Some((cluster, unhealthy)) => cluster.node(node).is_none() || unhealthy.contains(node),
            None => ["NodeHealthy", "NodeReady"].iter().all(|kind| machine.object.holds(kind) != Some(true)),
        }
    }

    /// The names by which a request could be another Machine's than this one's.
    pub fn names_besides(&self, capi_machine: &CapiMachine) -> Vec<String> {
        let others = self.capi_machines.iter().filter(|other| other.name() != capi_machine.name());
        let names: BTreeSet<String> = others.flat_map(CapiMachine::names).collect();
        names.into_iter().collect()
    }
}

/// A Machine whose VM runs, and that has never had a Node.
pub(crate) fn unjoined_machine<'a>(context: &HostContext<'a>) -> Option<(&'a CapiMachine, &'a MachineObject)> {
    let capi_machine =
        context.capi_machine().filter(|capi_machine| capi_machine.has_vm() && !capi_machine.is_deleting())?;
    Some((capi_machine, capi_machine.machine.as_ref().filter(|machine| machine.node.is_none())?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn part(namespace: &str, name: &str, replicas: u8, meta: Value) -> Value {
        let mut value = json!({"metadata": meta, "spec": {"clusterName": "c.1", "replicas": replicas}});
        value["metadata"]["namespace"] = json!(namespace);
        value["metadata"]["name"] = json!(name);
        value
    }

    fn chains(lists: &Lists) -> Vec<String> {
        let capi_machines = lists.workloads(0).into_iter().flat_map(|workload| workload.capi_machines);
        let names = |capi_machine: CapiMachine| {
            capi_machine.owners.into_iter().chain(capi_machine.machine.map(|machine| machine.object))
        };
        capi_machines
            .map(|capi_machine| names(capi_machine).map(|object| object.name).collect::<Vec<_>>().join(" "))
            .collect()
    }

    #[test]
    fn the_lowest_owner_that_has_too_few_is_the_entry() {
        let owner = |kind: &str, name: &str| json!({"ownerReferences": [{"kind": kind, "name": name}]});
        let mut lists = Lists {
            pools: vec![part("ns", "pool", 2, json!({})), part("ns", "idle", 0, json!({}))],
            ..Lists::default()
        };
        assert_eq!(chains(&lists), ["pool"]);
        lists.deployments.push(part("ns-c-1", "md", 2, json!({"annotations": {POOL_ANNOTATION: "ns/pool"}})));
        assert_eq!(chains(&lists), ["pool md"]);
        lists.sets.push(part("ns-c-1", "set", 2, owner("MachineDeployment", "md")));
        lists.machines.push(part("ns-c-1", "m1", 0, owner("MachineSet", "set")));
        assert_eq!(chains(&lists), ["pool md set", "pool md set m1"]);
        lists.machines.push(part("ns-c-1", "m2", 0, json!({"labels": {"cluster.x-k8s.io/set-name": "set"}})));
        lists.machines.push(part("other", "m3", 0, owner("MachineSet", "set")));
        assert_eq!(chains(&lists), ["pool md set m1", "pool md set m2", "m3"]);
    }

    #[test]
    fn a_pool_whose_nodes_the_user_brings_lacks_no_machine() {
        for platform in [json!({"type": "None"}), json!({"type": "IBMCloud", "ibmcloud": {"providerType": "UPI"}})] {
            let mut pool = part("ns", "pool", 2, json!({}));
            pool["spec"]["platform"] = platform;
            assert_eq!(chains(&Lists { pools: vec![pool], ..Lists::default() }), [""; 0]);
        }
    }

    #[test]
    fn a_pool_is_paused_and_timed_as_hypershift_reads_it() {
        let capi_machine = |until: &str, active: &str, meta: Value| {
            let mut pool = part("ns", "pool", 1, meta);
            pool["spec"]["pausedUntil"] = json!(until);
            pool["status"] = json!({"conditions": [{"type": "ReconciliationActive", "status": active}]});
            Lists { pools: vec![pool], ..Lists::default() }.workloads(900).remove(0).capi_machines.remove(0)
        };
        assert!(capi_machine("True", "Unknown", json!({})).paused().is_some());
        assert!(capi_machine("2099-01-01T00:00:00+02:00", "False", json!({})).paused().is_some());
        assert!(capi_machine("1970-01-01T00:00:01Z", "True", json!({})).paused().is_none());
        assert!(capi_machine("false", "True", json!({})).is_young());
        let timeout =
            json!({"annotations": {"hypershift.openshift.io/machine-health-check-node-startup-timeout": "5m"}});
        assert!(!capi_machine("false", "True", timeout).is_young());
    }

    #[test]
    fn machine_pools_and_control_planes_are_owners_too() {
        let mut cluster = part("ns", "c.1", 0, json!({}));
        cluster["spec"]["controlPlaneRef"] = json!({"apiGroup": "group", "kind": "KubeadmControlPlane", "name": "cp"});
        let mut control_plane = part("ns", "cp", 3, json!({}));
        control_plane["kind"] = json!("KubeadmControlPlane");
        let mut lists = Lists {
            clusters: vec![cluster],
            control_planes: vec![control_plane],
            machine_pools: vec![part("ns", "mp", 2, json!({}))],
            ..Lists::default()
        };
        assert_eq!(chains(&lists), ["mp"]);
        lists.machine_pools[0]["status"] = json!({"replicas": 2});
        lists.control_planes[0]["spec"]["machineTemplate"] = json!({"spec": {"infrastructureRef": {"name": "vm"}}});
        assert_eq!(chains(&lists), ["cp"]);
        lists.machines.push(part(
            "ns",
            "m1",
            0,
            json!({"ownerReferences": [{"kind": "KubeadmControlPlane", "name": "cp"}]}),
        ));
        lists.machines.push(part("ns", "m2", 0, json!({"labels": {"cluster.x-k8s.io/pool-name": "mp"}})));
        assert_eq!(chains(&lists), ["cp m1", "mp m2"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn each_machine_has_one_chain_whatever_refers_to_what(
            parts in prop::collection::vec((0..4_usize, "[ab]", "Machine(Set|Deployment)?|NodePool", "[ab]", any::<u8>()), 0..9),
        ) {
            let mut lists = Lists::default();
            for (kind, name, owner_kind, owner, replicas) in parts {
                let meta = json!({"ownerReferences": [{"kind": owner_kind, "name": owner}], "creationTimestamp": owner});
                let list = [&mut lists.pools, &mut lists.deployments, &mut lists.sets, &mut lists.machines].into_iter().nth(kind);
                list.unwrap().push(part(if kind == 0 { "ns" } else { "ns-c-1" }, &name, replicas, meta));
            }
            let capi_machines: Vec<_> = lists.workloads(0).into_iter().flat_map(|workload| workload.capi_machines).collect();
            prop_assert_eq!(capi_machines.iter().filter(|capi_machine| capi_machine.machine.is_some()).count(), lists.machines.len());
            prop_assert!(capi_machines.iter().all(|capi_machine| capi_machine.owners.len() <= 3));
        }
    }
}
