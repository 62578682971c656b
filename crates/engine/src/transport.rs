//! How hosts are reached.

use std::sync::Arc;
use std::time::Duration;

use joinctl_reach::{Connector, SshOptions};

use crate::api::ApiVia;
use crate::fleet::HostRef;

#[derive(Clone)]
pub enum Transport {
    Ssh {
        connector: Arc<Connector>,
        /// How long to keep trying a machine that is booting.
        boot_timeout: Option<Duration>,
    },
    /// The host is the machine that joinctl runs on.
    Local,
    /// Only the API server is used.
    None,
}

impl Transport {
    pub fn ssh(options: SshOptions, boot_timeout: Option<Duration>) -> Self {
        Self::Ssh { connector: Arc::new(Connector::new(options)), boot_timeout }
    }

    /// For API calls that this host is to dial.
    pub fn api_via(&self, host: &HostRef) -> Option<ApiVia> {
        match self {
            Self::Ssh { connector, .. } if !host.is_local() => Some(ApiVia {
                connector: connector.clone(),
                target: host.target.clone(),
                overrides: host.overrides.clone(),
            }),
            _ => None,
        }
    }
}
