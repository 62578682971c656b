//! containerd's settings, state, images and sandboxes.

use super::Host;
use crate::formats::containerd::ContainerdSettings;

#[derive(Clone, Copy)]
pub struct Containerd<'a> {
    pub(super) host: &'a Host,
}

impl<'a> Containerd<'a> {
    /// The network namespaces of the pods that run here.
    pub fn sandboxes(self) -> impl Iterator<Item = &'a str> {
        // containerd names them cni-UUID, and CRI-O UUID alone.
        self.host
            .paths_under("/run/netns/")
            .filter(|path| path.rsplit('/').next().is_some_and(|name| name.trim_start_matches("cni-").len() == 36))
    }

    /// containerd's settings with its defaults and imports, or what it said when it could not load them.
    pub fn settings(self) -> Option<Result<ContainerdSettings, String>> {
        Some(self.host.section("runtime_config"))
            .filter(|dump| !dump.trim().is_empty())
            .map(ContainerdSettings::from_dump)
    }

    /// The state of containerd's CRI plugin: `ok`, `error`, or `absent`. `None` when containerd did not answer.
    pub fn cri_state(self) -> Option<&'a str> {
        let rows: Vec<&str> =
            self.host.section("runtime").lines().filter_map(|line| line.strip_prefix("plugin ")).collect();
        if !self.host.section("runtime").contains("answered") {
            return None;
        }
        let cri = rows.iter().find(|row| row.starts_with("io.containerd.grpc.v1") && row.contains(" cri "));
        Some(cri.and_then(|row| row.split_whitespace().last()).unwrap_or("absent"))
    }

    pub fn has_image(self, image: &str) -> bool {
        self.host.section("runtime").lines().any(|line| line.strip_prefix("image ") == Some(image))
    }
}
