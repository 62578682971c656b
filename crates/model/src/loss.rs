//! What a drain can lose, and the operator's consent to that.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    /// `namespace/name`.
    pub pod: String,
    pub uid: String,
    pub kind: LossKind,
    /// False for as long as it is only foreseen.
    pub lost: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LossKind {
    /// A pod that no controller will make again.
    Pod,
    EmptyDir,
}

impl std::fmt::Display for Loss {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let pod = &self.pod;
        match (self.kind, self.lost) {
            (LossKind::Pod, false) => write!(f, "pod {pod} has no controller, and will not come back"),
            (LossKind::EmptyDir, false) => write!(f, "pod {pod} loses its emptyDir data"),
            (LossKind::Pod, true) => write!(f, "Lost: the pod {pod}, which had no controller."),
            (LossKind::EmptyDir, true) => write!(f, "Lost: the emptyDir data of the pod {pod}."),
        }
    }
}

/// What the operator has agreed to lose.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Consent {
    /// `--force`.
    pub unmanaged_pods: bool,
    /// `--delete-emptydir-data`.
    pub empty_dirs: bool,
    /// Those that a question listed. The answer covers no other pod, not even one of the same name.
    pub listed: Vec<Loss>,
}

impl Consent {
    fn covers(&self, loss: &Loss) -> bool {
        let by_flag = match loss.kind {
            LossKind::Pod => self.unmanaged_pods,
            LossKind::EmptyDir => self.empty_dirs,
        };
        by_flag || self.listed.iter().any(|listed| listed.uid == loss.uid && listed.kind == loss.kind)
    }

    /// Those of `losses` that nobody has agreed to.
    pub fn missing_for(&self, losses: &[Loss]) -> Vec<Loss> {
        losses.iter().filter(|loss| !self.covers(loss)).cloned().collect()
    }
}
