//! The tasks that take a machine away.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use joinctl_cloud::{CloudError, ErrorKind, Leftovers};
use joinctl_core::pools::retirement::{self, Leaving, Next};
use joinctl_model::facts::cluster::{Node, Pod};
use joinctl_model::pool::{CloudTemplate, MachineStatus, Phase};
use k8s_openapi::api::core::v1::{Node as NodeObject, Pod as PodObject};
use serde_json::json;

use super::servers;
use super::session::{Pause, Work, cloud_finding, now};
use crate::api::{ApiError, convert, needs, pods_on};

/// On a Node that a pool has cordoned, so that it uncordons no other.
const CORDONED: &str = "joinctl.dev/cordoned";

impl Work {
    async fn own_node(&self) -> Result<Option<Node>, ApiError> {
        let Some(name) = self.machine.node_name().filter(|_| self.machine.status.requested.is_some()) else {
            return Ok(None);
        };
        Ok(self.session.api.node(name).await?.filter(|node| retirement::is_node_of(&self.machine, node)))
    }

    /// One round.
    pub async fn drain(&mut self) -> Pause {
        let (session, machine) = (self.session.clone(), self.machine.clone());
        let api = &session.api;
        // So that it cannot register after its Node was found not to exist.
        if machine.status.node.is_none() {
            api.delete_machine_token(&machine.spec.token_id, &machine.name).await?;
        }
        let node = self.own_node().await?;
        let objects = match &node {
            Some(node) => api.all::<PodObject>().list(&pods_on(&node.name)).await?,
            None => Vec::new(),
        };
        let protected = objects.iter().filter_map(needs::pod).find(|pod| pod.forbids_eviction).map(|pod| pod.name);
        let pods: Vec<Pod> = objects.into_iter().map(convert::pod).collect();
        let is_silent = node.as_ref().is_some_and(|node| !node.is_ready());
        let server = if is_silent { servers::state(&session, &machine).await } else { None };
        let consent = retirement::consent(Some(&self.pool), &session.config.consent);
        let leaving = Leaving {
            machine: &machine,
            node: node.as_ref(),
            pods: &pods,
            protected_pod: protected.as_deref(),
            server,
            consent: &consent,
        };
        match (retirement::next(&leaving), &node) {
            (Next::Keep, Some(node)) => self.keep(node).await,
            (Next::Cordon, Some(node)) => {
                let patch = json!({"metadata": {"uid": node.uid, "annotations": {CORDONED: "true"}}, "spec": {"unschedulable": true}});
                api.all::<NodeObject>().patch(&node.name, patch).await.map(|_| Duration::ZERO)
            }
            (Next::Blocked(finding), _) => self.block(5, *finding).await,
            (Next::Wait(what), _) => self.wait(1, what).await,
            (Next::Evict(pods), _) if machine.spec.cloud.is_some() || !is_silent => self.evict(&pods).await,
            _ if machine.spec.cloud.is_none() && machine.status.requested.is_some() => {
                self.give_back(node.as_ref(), &pods, consent).await
            }
            _ => {
                self.report_losses(&pods);
                self.save(machine.status.enter(Phase::Deleting, now())).await
            }
        }
    }

    async fn keep(&mut self, node: &Node) -> Pause {
        if node.annotations.contains_key(CORDONED) {
            let patch = json!({"metadata": {"uid": node.uid, "annotations": {CORDONED: null}}, "spec": {"unschedulable": false}});
            self.session.api.all::<NodeObject>().patch(&node.name, patch).await?;
        }
        self.save(MachineStatus {
            retirement: None,
            idle_since: None,
            ..self.machine.status.enter(Phase::Ready, now())
        })
        .await
    }

    async fn evict(&mut self, pods: &[&Pod]) -> Pause {
        let api = self.session.api.clone();
        let evictions: Vec<_> = pods.iter().map(|pod| api.evict(pod)).collect();
        let mut refusal = None;
        for (pod, result) in pods.iter().zip(join_all(evictions).await) {
            match result {
                Ok(()) => self.report_losses(std::slice::from_ref(*pod)),
                Err(error) => {
                    refusal =
                        refusal.or(Some(format!("the eviction of pod {} to be allowed: {error}", pod.full_name())))
                }
            }
        }
        match refusal {
            Some(what) => self.wait(2, what).await,
            None => self.wait(1, "its pods to end").await,
        }
    }

    fn report_losses(&self, pods: &[Pod]) {
        self.session.record_losses(&self.machine, retirement::losses(pods));
    }

    /// One round.
    pub async fn destroy(&mut self) -> Pause {
        let (session, machine) = (self.session.clone(), self.machine.clone());
        session.api.delete_machine_token(&machine.spec.token_id, &machine.name).await?;
        if let Some(template) = machine.spec.cloud.as_ref().filter(|_| machine.status.requested.is_some()) {
            match self.delete_in_cloud(template).await {
                Ok(Leftovers::Server) => {
                    self.save(MachineStatus { is_request_settled: true, ..machine.status }).await?;
                    return self
                        .wait(
                            if matches!(template, CloudTemplate::OpenStack(_)) { 1 } else { 5 },
                            "the cloud to delete it",
                        )
                        .await;
                }
                Ok(Leftovers::Others) => return self.wait(2, "the cloud to delete its disk and its addresses").await,
                Ok(Leftovers::None) if !retirement::is_absence_final(&machine.status, now()) => {
                    return self.wait(5, "a request whose reply was lost to be too old to give a server").await;
                }
                Ok(Leftovers::None) => self.delete_node().await?,
                // It is in the middle of something, such as being built.
                Err(error) if error.kind == ErrorKind::Conflict => {
                    return self.wait(2, format!("the cloud: {error}")).await;
                }
                Err(error) => {
                    return self
                        .block(5, cloud_finding(&format!("{} was not deleted", machine.name), template, &error))
                        .await;
                }
            }
        }
        match retirement::after_deletion(&machine, now()) {
            Some(status) => self.save(status).await,
            None => session.api.forget_machine(&machine).await.map(|()| Duration::ZERO),
        }
    }

    async fn delete_in_cloud(&self, template: &CloudTemplate) -> Result<Leftovers, CloudError> {
        let (session, machine) = (&self.session, &self.machine);
        let cloud = session.cloud_of(machine, template).await?;
        cloud.machines.destroy(&machine.name, machine.status.provider_id.as_deref(), &session.owner(machine)).await
    }

    /// Only once the cloud has shown the server to be gone, since this frees its pods' names and volumes.
    async fn delete_node(&self) -> Result<(), ApiError> {
        let api = &self.session.api;
        let Some(node) = self.own_node().await? else { return Ok(()) };
        let pods = api.pods(&pods_on(&node.name)).await?;
        api.all::<NodeObject>().delete_by_uid(&node.name, &node.uid, None).await?;
        let mut deletions = Vec::new();
        for Pod { namespace, name, uid, .. } in &pods {
            deletions
                .push(async move { api.namespaced::<PodObject>(namespace).delete_by_uid(name, uid, Some(0)).await });
        }
        try_join_all(deletions).await.map(drop)
    }
}
