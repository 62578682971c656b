//! The flags with which an operator agrees to what a drain loses. They are kubectl's.

use joinctl_model::loss::Consent;

#[derive(clap::Args)]
#[command(next_help_heading = "What a drain may lose")]
pub struct DrainFlags {
    /// Also evict pods that have no controller, and so do not come back
    #[arg(long)]
    force: bool,
    /// Also evict pods that have emptyDir volumes, whose data is deleted
    #[arg(long)]
    delete_emptydir_data: bool,
}

impl DrainFlags {
    pub fn consent(&self) -> Consent {
        Consent { unmanaged_pods: self.force, empty_dirs: self.delete_emptydir_data, listed: Vec::new() }
    }
}
