//! The steps that take a Node out.

use futures::future::join_all;
use http::Method;
use joinctl_core::facts::cluster::{Node, Pod};
use joinctl_core::plan::UPGRADING;
use joinctl_core::plan::departure::{Departure, REMOVING};
use joinctl_core::plan::drain::{self, Drain, Ending, Next};
use joinctl_core::report::Loss;
use serde_json::{Value, json};

use super::{Failure, Runner, patiently};
use crate::api::{Api, ApiError, OrAbsent, node_path, pod_path};

impl Runner<'_> {
    /// Patches the Node only if it is the one that the plan was made for. One that is gone needs no patch.
    async fn patch_node(&self, uid: &str, mut patch: Value) -> Result<(), Failure> {
        let api = self.api()?;
        match api.node(&self.plan.node).await? {
            Some(node) if node.uid != uid => return Err(Failure::Failed(drain::replaced(&node.name))),
            Some(_) => patch["metadata"]["uid"] = json!(uid),
            None => return Ok(()),
        }
        api.send(Method::PATCH, &node_path(&self.plan.node), &patch).await.or_absent()?;
        Ok(())
    }

    pub(super) async fn cordon(&self, uid: &str) -> Result<(), Failure> {
        self.patch_node(uid, json!({"spec": {"unschedulable": true}})).await
    }

    pub(super) async fn cordon_control_plane(&self, departure: &Departure) -> Result<(), Failure> {
        let mark = json!({"metadata": {"annotations": {REMOVING: "true"}}, "spec": {"unschedulable": true}});
        self.patch_node(&departure.node_uid, mark).await?;
        let Some(obstacle) = departure.obstacle(&self.api()?.all_nodes().await?) else { return Ok(()) };
        let unmark =
            json!({"metadata": {"annotations": {REMOVING: null}}, "spec": {"unschedulable": departure.was_cordoned}});
        self.patch_node(&departure.node_uid, unmark).await?;
        Err(Failure::Failed(obstacle))
    }

    /// One patch, so that no cordon of joinctl's is ever without its note.
    pub(super) async fn begin_upgrade(&self, uid: &str, uncordons: bool) -> Result<(), Failure> {
        let note = json!({UPGRADING: uncordons.to_string()});
        self.patch_node(uid, json!({"metadata": {"annotations": note}, "spec": {"unschedulable": true}})).await
    }

    pub(super) async fn end_upgrade(&self, uncordons: bool) -> Result<(), Failure> {
        let spec = if uncordons { json!({"unschedulable": false}) } else { json!({}) };
        let patch = json!({"metadata": {"annotations": {UPGRADING: null}}, "spec": spec});
        self.api()?.send(Method::PATCH, &node_path(&self.plan.node), &patch).await?;
        Ok(())
    }

    pub(super) async fn evict(&self, drain: &Drain) -> Result<(), Failure> {
        self.until(async || {
            let (node, pods) = match patiently(node_and_pods(self.api()?, &self.plan.node, drain).await)? {
                Ok(Some(found)) => found,
                other => return Ok(other.map(drop)),
            };
            match drain.next(&node, &pods) {
                Next::Done => Ok(Ok(())),
                Next::Stop(reason) => Err(Failure::Failed(reason)),
                Next::Wait(reason) => Ok(Err(reason)),
                Next::Evict(pods) => {
                    let outcomes = join_all(pods.iter().map(|pod| self.evict_pod(pod))).await;
                    let refusals = outcomes.into_iter().collect::<Result<Vec<_>, _>>()?;
                    Ok(Err(refusals.into_iter().flatten().next().unwrap_or_else(|| "its pods to end".to_owned())))
                }
            }
        })
        .await
    }

    /// Returns the reason when it has to wait.
    async fn evict_pod(&self, pod: &Pod) -> Result<Option<String>, Failure> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        });
        let path = format!("{}/eviction", pod_path(&pod.namespace, &pod.name));
        match patiently(self.api()?.send(Method::POST, &path, &eviction).await.or_absent())? {
            Ok(_) => {
                self.note_losses(std::slice::from_ref(pod));
                Ok(None)
            }
            Err(reason) => Ok(Some(format!("the eviction of pod {} to be allowed by {reason}", pod.full_name()))),
        }
    }

    /// Each is printed at once, so that it is on record even if the run is killed.
    fn note_losses(&self, pods: &[Pod]) {
        for loss in drain::losses(pods) {
            let loss = Loss { lost: true, ..loss };
            if !self.losses.borrow().contains(&loss) {
                self.progress.announce(loss.to_string());
                self.losses.borrow_mut().push(loss);
            }
        }
    }

    pub(super) async fn delete_node(&self, drain: &Drain, pods_have_ended: bool) -> Result<(), Failure> {
        let api = self.api()?;
        let Some((node, pods)) = node_and_pods(api, &self.plan.node, drain).await? else { return Ok(()) };
        drain.check(&node, &pods).map_err(Failure::Failed)?;
        api.delete_with_uid(&node_path(&node.name), &node.uid, None).await?;
        self.note_losses(&pods);
        if !pods_have_ended {
            return Ok(());
        }
        // They would otherwise linger for a minute, and hold up a StatefulSet or the machine's next join.
        let deletions = pods
            .iter()
            .map(async |pod| api.delete_with_uid(&pod_path(&pod.namespace, &pod.name), &pod.uid, Some(0)).await);
        join_all(deletions).await.into_iter().collect::<Result<(), _>>()?;
        Ok(())
    }
}

/// `None` once the Node is gone. The pods are read first, so that the Node's UID vouches for them.
async fn node_and_pods(api: &Api, name: &str, drain: &Drain) -> Result<Option<(Node, Vec<Pod>)>, ApiError> {
    let pods = api.pods_on(name).await?;
    let node = match drain.ending {
        Ending::PowerOff { lease_renewed: Some(_) } => api.node_with_lease(name).await?,
        _ => api.node(name).await?,
    };
    Ok(node.map(|node| (node, pods)))
}
