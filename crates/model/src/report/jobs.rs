//! What a node is for, and whether it was seen to do each part of that.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Job {
    Pods,
    PodTraffic,
    Services,
    Dns,
    Logs,
}

impl Job {
    pub fn title(self) -> &'static str {
        match self {
            Self::Pods => "Starting pods",
            Self::PodTraffic => "Pod traffic",
            Self::Services => "Services",
            Self::Dns => "Cluster DNS",
            Self::Logs => "Logs",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    Works,
    Fails,
    /// Nothing shows that it fails, and it was not seen to work.
    Unproven,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobCheck {
    pub job: Job,
    pub state: JobState,
    /// What was seen, or why nothing could be.
    pub evidence: String,
}
