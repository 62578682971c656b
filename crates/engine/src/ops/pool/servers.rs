//! What the clouds say of the records' servers.

use std::collections::HashMap;

use joinctl_cloud::CloudError;
use joinctl_model::pool::{CloudTemplate, PoolMachine, Server, ServerState};

use super::session::Session;

/// Each is a call of its own, and after a login has changed every server may be missing.
const MAX_LOOKUPS: usize = 20;

/// By the UID of their record. `machines` are of one place and one account, and each says whether its Node works.
pub async fn list(
    session: &Session,
    template: &CloudTemplate,
    machines: &[(PoolMachine, bool)],
) -> Result<HashMap<String, Vec<Server>>, CloudError> {
    let mut found: HashMap<String, Vec<Server>> = HashMap::new();
    let Some((first, _)) = machines.first() else { return Ok(found) };
    let cloud = session.cloud_of(first, template).await?;
    for server in cloud.machines.list(&session.cluster_id).await? {
        found.entry(server.machine.clone()).or_default().push(server);
    }
    let troubled = machines.iter().filter(|(_, works)| !works).map(|(machine, _)| machine);
    let mut lookups = 0;
    for machine in troubled {
        let Some(id) = &machine.status.provider_id else { continue };
        let own = found.entry(machine.uid.clone()).or_default();
        // A listing that omits a server says nothing of it, and Azure's has no power state.
        if lookups < MAX_LOOKUPS
            && !own.iter().any(|server| server.provider_id == *id && server.state != ServerState::Other)
        {
            lookups += 1;
            own.retain(|server| server.provider_id != *id);
            let gone = || Server {
                provider_id: id.clone(),
                machine: machine.uid.clone(),
                state: ServerState::Gone,
                private: Vec::new(),
                public: Vec::new(),
            };
            own.push(cloud.machines.server(id).await?.unwrap_or_else(gone));
        }
    }
    Ok(found)
}

/// Asks for this very server. `None` when the cloud does not say.
pub async fn state(session: &Session, machine: &PoolMachine) -> Option<ServerState> {
    let cloud = session.cloud_of(machine, machine.spec.cloud.as_ref()?).await.ok()?;
    let server = cloud.machines.server(machine.status.provider_id.as_ref()?).await.ok()?;
    Some(server.map_or(ServerState::Gone, |server| server.state))
}
