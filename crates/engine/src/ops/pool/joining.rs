//! The tasks that take a VM from its record to a Ready Node.

use std::time::Duration;

use joinctl_cloud::CloudError;
use joinctl_core::pools::joining::{self, Outlook, Sighting};
use joinctl_core::pools::{findings, preflight, retirement};
use joinctl_model::facts::NodeRecord;
use joinctl_model::facts::cloud::{Cloud, VmId};
use joinctl_model::pool::{
    CloudTemplate, Launch, MachineStatus, Period, Phase, PoolSpec, Preview, Server, ServerState,
};
use k8s_openapi::api::core::v1::Node;
use serde_json::json;

use super::session::{Pause, Work, cloud_finding, now};
use super::{diagnosis, servers};
use crate::api::{ApiError, convert};
use crate::ops::cloud_init::gzip;

/// The planner makes a record only after a check that is younger than this.
const CHECKED_FOR: Duration = Duration::from_secs(240);
const INSPECT_INTERVAL: Duration = Duration::from_secs(10);
const MAX_CONSOLE_BYTES: usize = 256 << 10;
/// A token outlasts its machine's time to join by this.
const TOKEN_MARGIN_SECONDS: i64 = 300;
const PREPARING: &str = "the cloud to prepare it";

impl Work {
    fn join_timeout(&self) -> Period {
        self.pool.spec.as_ref().map_or_else(|_| PoolSpec::default().join_timeout(), PoolSpec::join_timeout)
    }

    pub async fn launch(&mut self, template: &CloudTemplate) -> Pause {
        let session = self.session.clone();
        let prepared = async {
            let cloud = session.cloud_of(&self.machine, template).await?;
            Ok((cloud.preview(CHECKED_FOR).await?, cloud))
        };
        let (preview, cloud) = match prepared.await {
            Ok(prepared) => prepared,
            Err(error) => return self.not_launched(template, &error).await,
        };
        let user_data = match self.user_data(template, &preview).await? {
            Ok(user_data) => user_data,
            Err(reason) => return self.wait(5, reason).await,
        };
        let is_first = self.machine.status.requested.is_none();
        self.save(MachineStatus { requested: Some(now()), is_request_settled: false, ..self.machine.status.clone() })
            .await?;
        let launch = Launch { name: self.machine.name.clone(), owner: session.owner(&self.machine), user_data };
        match cloud.machines.launch(&launch).await {
            Ok(Some(server)) => self.launched(template, server).await,
            Ok(None) => self.preparing().await,
            Err(error) => {
                // A refusal of this request says nothing of an earlier one.
                let is_request_settled = is_first && !error.kind.is_transient();
                self.save(MachineStatus { is_request_settled, ..self.machine.status.clone() }).await?;
                self.not_launched(template, &error).await
            }
        }
    }

    /// Or what it has to wait for.
    async fn user_data(
        &self,
        template: &CloudTemplate,
        preview: &Preview,
    ) -> Result<Result<Vec<u8>, String>, ApiError> {
        let (session, machine) = (&self.session, &self.machine);
        let cluster = match session.cluster(CHECKED_FOR).await {
            Ok(cluster) => cluster,
            Err(reason) => return Ok(Err(format!("the cluster: {reason}"))),
        };
        let boot = match preflight::first_boot(&cluster, &machine.name, &machine.spec, preview, self.join_timeout()) {
            Ok(boot) => boot,
            Err(finding) => {
                session.collector.forget_cluster();
                return Ok(Err(format!("the cluster: {}", finding.evidence.first().map_or("", |seen| &seen.text))));
            }
        };
        let expires = now().0 + cluster.clock_offset + self.join_timeout().seconds() + TOKEN_MARGIN_SECONDS;
        let token = session.api.machine_token(&machine.spec.token_id, &machine.name, expires).await?;
        let text = gzip(&boot.library()).map(|library| boot.cloud_config(&token.expose(), &library));
        // EC2 takes only 16 KiB.
        let bytes =
            text.and_then(|text| if template.cloud() == Cloud::Aws { gzip(&text) } else { Ok(text.into_bytes()) });
        Ok(bytes.map_err(|error| format!("its user data: {error}")))
    }

    async fn launched(&mut self, template: &CloudTemplate, server: Server) -> Pause {
        self.save(MachineStatus {
            provider_id: Some(server.provider_id),
            addresses: [server.private, server.public].concat(),
            // EC2 may deny for a while that an instance exists which it has just made.
            is_request_settled: template.cloud() != Cloud::Aws,
            ..self.machine.status.enter(Phase::Joining, now())
        })
        .await
    }

    async fn preparing(&mut self) -> Pause {
        let status = self.machine.status.clone();
        if status.waiting.as_deref() != Some(PREPARING) {
            self.save(MachineStatus { since: now(), ..status }).await?;
        } else if now().seconds_since(status.since) >= self.join_timeout().seconds() {
            let seen = format!("the cloud had not prepared its disk or its network after {}", self.join_timeout());
            return self.fail(findings::unfinished(&self.machine.name, &seen)).await;
        }
        self.wait(2, PREPARING).await
    }

    async fn not_launched(&mut self, template: &CloudTemplate, error: &CloudError) -> Pause {
        let finding = cloud_finding(&format!("{} was not made", self.machine.name), template, error);
        if error.kind.is_transient() { self.block(3, finding).await } else { self.fail(finding).await }
    }

    /// `server` is what the last listing said.
    pub async fn inspect(&mut self, template: &CloudTemplate, server: Option<Server>) -> Pause {
        let (session, mut machine) = (self.session.clone(), self.machine.clone());
        let id = machine.status.provider_id.as_deref().and_then(VmId::of_provider);
        let console = match &id {
            Some(id) => {
                session.config.clouds.for_template(template).console(id, MAX_CONSOLE_BYTES).await.unwrap_or_default()
            }
            None => String::new(),
        };
        let node = session.api.node(&machine.name).await?.filter(|node| retirement::is_node_of(&machine, node));
        let mut seen = Sighting {
            server: server.as_ref().map(|server| server.state),
            console: &console,
            node: node.as_ref(),
            now: now(),
            join_timeout: self.join_timeout(),
        };
        let status = &mut machine.status;
        if let Some(server) = server.filter(|server| server.state != ServerState::Gone) {
            status.is_request_settled = true;
            let new: Vec<_> =
                server.private.into_iter().chain(server.public).filter(|one| !status.addresses.contains(one)).collect();
            status.addresses.extend(new);
        }
        if status.host_keys.is_empty() {
            status.host_keys = joining::host_keys(&console);
        }
        status.waiting = Some(match (&node, joining::last_step(&console)) {
            (Some(_), _) => "its Node to be Ready".to_owned(),
            (None, Some(step)) => {
                format!("its first boot, which is at: {}", step.chars().take(120).collect::<String>())
            }
            (None, None) => "it to boot".to_owned(),
        });
        if joining::outlook(&machine, &seen) != Outlook::Wait {
            seen.server = servers::state(&session, &machine).await;
        }
        let outlook = joining::outlook(&machine, &seen);
        if outlook != Outlook::Wait {
            let report = diagnosis::report(&session, &machine).await;
            let lasting = joining::lasting_fault(&machine, &seen, &report).cloned();
            let has_lasted = lasting
                .as_ref()
                .zip(machine.status.finding.as_ref())
                .is_some_and(|(now, then)| now.cause == then.cause);
            if outlook == Outlook::Lost || has_lasted {
                // The diagnosis took time, in which it may have made it after all.
                if session
                    .api
                    .node(&machine.name)
                    .await?
                    .is_some_and(|node| node.is_ready() && retirement::is_node_of(&machine, &node))
                {
                    return Ok(INSPECT_INTERVAL);
                }
                let cause = lasting.filter(|_| has_lasted).unwrap_or_else(|| joining::cause(&machine, &seen, &report));
                return self.save(machine.status.fail(cause, now())).await;
            }
            machine.status = MachineStatus { examined: Some(now()), finding: lasting, ..machine.status };
        }
        self.save(machine.status).await?;
        Ok(INSPECT_INTERVAL)
    }

    pub async fn complete(&mut self, template: &CloudTemplate) -> Pause {
        let (session, machine) = (self.session.clone(), self.machine.clone());
        let nodes = session.api.all::<Node>();
        let object = nodes.get(&machine.name).await?;
        let node = convert::node(object.clone());
        let mut status = MachineStatus {
            node: Some(node.name.clone()),
            is_request_settled: true,
            finding: None,
            examined: None,
            ..machine.status.enter(Phase::Ready, now())
        };
        let mut patch =
            json!({"metadata": {"uid": node.uid, "labels": machine.spec.node.node_spec(&machine.spec.pool).labels}});
        if node.provider_id.is_empty() {
            patch["spec"] = json!({"providerID": status.provider_id});
        } else if Some(&node.provider_id) != status.provider_id.as_ref() {
            // Of two servers from one request, the other may be the one that has booted.
            let other = session.template(template).machines.server(&node.provider_id).await.ok().flatten();
            status.provider_id = other
                .filter(|server| server.machine == machine.uid)
                .map(|server| server.provider_id)
                .or(status.provider_id);
        }
        nodes.patch(&node.name, patch).await?;
        session.api.delete_machine_token(&machine.spec.token_id, &machine.name).await?;
        let record =
            NodeRecord { node: node.name.clone(), names: vec![node.name], addresses: status.addresses.clone() };
        if let Err(error) = session.api.save_node_record(&record, &object).await {
            tracing::warn!("{}: its addresses were not recorded for `watch --approve-csrs`: {error}", machine.name);
        }
        self.save(status).await?;
        self.keep_host_keys(template).await
    }

    /// For a later diagnosis, by when the console may have lost them.
    async fn keep_host_keys(&mut self, template: &CloudTemplate) -> Pause {
        let status = self.machine.status.clone();
        let id = status.provider_id.as_deref().and_then(VmId::of_provider).filter(|_| status.host_keys.is_empty());
        let Some(id) = id else { return Ok(Duration::ZERO) };
        let console = self.session.config.clouds.for_template(template).console(&id, MAX_CONSOLE_BYTES).await;
        self.save(MachineStatus { host_keys: joining::host_keys(&console.unwrap_or_default()), ..status }).await
    }

    pub async fn delete_duplicate(&mut self, template: &CloudTemplate, id: &str) -> Pause {
        let cloud = self.session.template(template);
        if let Err(error) = cloud.machines.delete_duplicate(id, &self.session.owner(&self.machine)).await {
            tracing::warn!("{}: its second server {id} was not deleted: {error}", self.machine.name);
        }
        Ok(Duration::from_secs(60))
    }
}
