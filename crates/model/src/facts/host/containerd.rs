//! containerd's settings, state, images and sandboxes.

use super::{Host, Part, Presence, Section};
use crate::formats::containerd::{CONFIG, ContainerdSettings};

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

    /// containerd's settings with its defaults and imports, or its error when it could not load them.
    pub fn settings(self) -> Option<Result<ContainerdSettings, String>> {
        self.host
            .section(Section::RuntimeConfig)
            .filter(|dump| !dump.trim().is_empty())
            .map(ContainerdSettings::from_dump)
    }

    /// The state of containerd's CRI plugin: `ok`, `error`, or `absent`. `None` when containerd did not answer.
    pub fn cri_state(self) -> Option<&'a str> {
        let rows: Vec<&str> =
            self.host.text(Section::Runtime).lines().filter_map(|line| line.strip_prefix("plugin ")).collect();
        if !self.host.text(Section::Runtime).contains("answered") {
            return None;
        }
        let cri = rows.iter().find(|row| row.starts_with("io.containerd.grpc.v1") && row.contains(" cri "));
        Some(cri.and_then(|row| row.split_whitespace().last()).unwrap_or("absent"))
    }

    /// Whether it was asked over its socket, and gave no answer.
    pub fn is_silent(self) -> bool {
        self.host.has_section(Section::Runtime) && self.cri_state().is_none()
    }

    /// Whether it is known to have the image.
    pub fn has_image(self, image: &str) -> bool {
        self.host.text(Section::Runtime).lines().any(|line| line.strip_prefix("image ") == Some(image))
    }

    /// Whether it is known not to have the image.
    pub fn lacks_image(self, image: &str) -> bool {
        self.host.has_section(Section::Runtime) && self.host.failure(Part::Images).is_none() && !self.has_image(image)
    }

    /// The script lists the usual folders and those that the main config file names, and none that only an import names.
    pub fn cni_plugin(self, folder: &str, plugin: &str) -> Presence {
        let folder = folder.trim_end_matches('/');
        let names_folder = |line: &str| {
            let mut words = line.split(['"', '\'', ' ']);
            line.trim_start().starts_with("bin_dir") && words.any(|word| word.trim_end_matches('/') == folder)
        };
        let is_listed = |path: &str| {
            let name = path.strip_prefix(folder).and_then(|rest| rest.strip_prefix('/'));
            name.is_some_and(|name| name.trim_start_matches('/') == plugin)
        };
        let was_listed = self.host.has_section(Section::Paths)
            && self.host.file(CONFIG).is_some_and(|text| text.lines().any(names_folder));
        match self.host.presence(&format!("{folder}/{plugin}")) {
            _ if self.host.paths_under(folder).any(is_listed) => Presence::Present,
            Presence::Unknown if was_listed => Presence::Absent,
            presence => presence,
        }
    }
}
