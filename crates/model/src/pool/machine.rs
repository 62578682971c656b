//! A PoolMachine: the record of one machine, which is saved before any call to a cloud.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{CloudTemplate, NodeTemplate, Text, Time};
use crate::report::Finding;

#[derive(Clone, Debug, Default)]
pub struct PoolMachine {
    pub name: String,
    pub uid: String,
    /// A write fails if the record has changed since.
    pub resource_version: String,
    /// Someone has deleted the record, which asks for the machine to go.
    pub is_deleting: bool,
    pub spec: MachineSpec,
    pub status: MachineStatus,
}

/// It has its own copy of the template, so that the machine can be found and deleted after the pool has changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineSpec {
    pub pool: String,
    pub created: Time,
    pub template_hash: String,
    /// The pool's attempt when this was made.
    pub attempt: String,
    pub node: NodeTemplate,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cloud: Option<CloudTemplate>,
    /// The project, account or subscription, with the region. No other login can show that the machine is gone.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub account: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Text>,
    /// The public half of its bootstrap token.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub token_id: String,
    /// The outdated machine that goes when this one is Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<String>,
    /// The pending pods that it was made for, by their controller's UID or their own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub for_pods: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineStatus {
    pub phase: Phase,
    /// When the phase began.
    pub since: Time,
    /// When the cloud was last asked for it, or `add` began. `None` means that nothing can exist.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested: Option<Time>,
    /// The cloud has listed the server or refused it, so the request is no longer under way.
    pub is_request_settled: bool,
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<IpAddr>,
    /// As its console showed them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub host_keys: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_since: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broken_since: Option<Time>,
    /// When it was last diagnosed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub examined: Option<Time>,
    /// A fix was applied at that diagnosis.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub was_fixed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retirement: Option<Retirement>,
    /// When it was given up for a fault that the next machine may have too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed: Option<Time>,
    /// Why it does not work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finding: Option<Finding>,
    /// Why it cannot be taken away.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<Finding>,
    /// What it is waiting for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    /// The cloud has not confirmed it yet.
    #[default]
    Pending,
    Joining,
    Ready,
    Draining,
    Deleting,
    /// The machine is gone, and the record keeps its cause.
    Failed,
}

impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

/// Why a machine is taken away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Retirement {
    /// The pool is smaller now.
    Surplus,
    Idle,
    Outdated,
    Broken,
    /// It never became Ready.
    NotJoined,
    /// Its pool or its record was deleted.
    Deleted,
}

impl PoolMachine {
    /// Whether it counts towards its pool's size.
    pub fn is_serving(&self) -> bool {
        self.status.phase <= Phase::Ready
    }

    pub fn is_starting(&self) -> bool {
        self.status.phase < Phase::Ready
    }

    pub fn is_leaving(&self) -> bool {
        matches!(self.status.phase, Phase::Draining | Phase::Deleting)
    }

    /// A VM's Node is named after the record. A host's name is not known before joinctl has logged in.
    pub fn node_name(&self) -> Option<&str> {
        if self.spec.cloud.is_some() { Some(&self.name) } else { self.status.node.as_deref() }
    }

    /// As the operator knows it.
    pub fn title(&self) -> &str {
        self.spec.host.as_deref().and_then(|host| host.rsplit('@').next()).unwrap_or(&self.name)
    }
}

impl MachineStatus {
    pub fn enter(&self, phase: Phase, now: Time) -> Self {
        Self { phase, since: now, waiting: None, obstacle: None, ..self.clone() }
    }

    pub fn retire(&self, reason: Retirement, now: Time) -> Self {
        Self { retirement: Some(reason), ..self.enter(Phase::Draining, now) }
    }

    /// For a machine that will never be Ready.
    pub fn fail(&self, finding: Finding, now: Time) -> Self {
        Self { failed: Some(now), finding: Some(finding), ..self.retire(Retirement::NotJoined, now) }
    }
}
