//! The flags that choose the cluster.

use std::path::PathBuf;
use std::sync::Arc;

use joinctl_engine::Transport;
use joinctl_engine::api::{ApiClient, ApiVia, KubeconfigSource};
use joinctl_reach::Target;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context to use [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Send the API calls through this SSH host, when this machine cannot reach the API server itself
    #[arg(long, value_name = "HOST")]
    api_via: Option<Target>,
}

impl ClusterFlags {
    fn source(&self) -> KubeconfigSource {
        KubeconfigSource { file: self.kubeconfig.clone(), context: self.context.clone() }
    }

    pub fn is_named(&self) -> bool {
        self.source().is_named() || self.api_via.is_some()
    }

    pub fn has_kubeconfig(&self) -> bool {
        self.source().exists()
    }

    pub fn via(&self, ssh: &Transport) -> Option<ApiVia> {
        ssh.api_via(&self.api_via.clone()?.into())
    }

    pub async fn connect(&self, ssh: &Transport) -> anyhow::Result<Arc<ApiClient>> {
        Ok(Arc::new(ApiClient::connect(&self.source(), self.via(ssh)).await?))
    }
}
