//! containerd, and the images that a node needs first.

use joinctl_model::facts::host::{Host, Section};
use joinctl_model::formats::containerd::{self, CNI_FOLDER, CONFIG, DesiredSettings};
use joinctl_model::formats::image::qualified_image;
use joinctl_model::formats::proxy::ProxyEnv;
use joinctl_model::shell::call;
use joinctl_model::step::{Step, StepKind};

use super::packages::{ContainerdSource, PackageNeeds};
use super::{NodeSetup, egress, files, offline};

/// The cluster's pause image, unless someone chose another registry for this host.
pub(crate) fn pause_image(setup: &NodeSetup) -> String {
    let set = setup.host.and_then(|host| host.containerd().settings()?.ok()?.pause_image);
    let is_custom =
        |image: &String| !["registry.k8s.io/", "k8s.gcr.io/"].iter().any(|upstream| image.starts_with(upstream));
    set.filter(is_custom).unwrap_or_else(|| setup.cluster.pause_image())
}

/// A member keeps a pause image that it has, and a folder that has plugins in it.
pub(crate) fn wanted(setup: &NodeSetup) -> DesiredSettings {
    let own = setup.host.filter(|_| setup.is_member).and_then(|host| Some((host, host.containerd().settings()?.ok()?)));
    let has_pause = own.as_ref().is_some_and(|(host, settings)| {
        settings.pause_image.as_ref().is_some_and(|image| host.containerd().has_image(image))
    });
    let has_plugins = own.as_ref().is_some_and(|(host, settings)| {
        settings.cni_folders.iter().any(|folder| host.paths_under(folder).next().is_some())
    });
    let reads_mirrors = setup.host.and_then(|host| host.containerd().settings()?.ok()).is_some_and(|settings| {
        settings.reads_hosts_folder() && PackageNeeds::of(setup).containerd == ContainerdSource::Installed
    });
    DesiredSettings {
        systemd_cgroup: Some(
            setup.kubelet_setting("cgroup-driver", "cgroupDriver").is_none_or(|driver| driver != "cgroupfs"),
        ),
        pause_image: (!has_pause).then(|| pause_image(setup)),
        cni_folder: (!has_plugins).then(|| CNI_FOLDER.to_owned()),
        reads_hosts_folder: !reads_mirrors && !egress::mirrors(setup).is_empty(),
    }
}

pub(super) fn containerd(setup: &NodeSetup, needs: PackageNeeds) -> Result<Option<Step>, String> {
    let wanted = wanted(setup);
    match setup.host.filter(|_| needs.containerd == ContainerdSource::Installed) {
        Some(host) => reconfigure(host, &wanted),
        None if setup.image_has_containerd => Ok(Some(adopt(&wanted))),
        // With the config there first, the package starts it once, and rightly.
        None => Ok(Some(Step::script(
            StepKind::Containerd,
            format!("Put the node's settings in {CONFIG}"),
            write_config(setup.host, &wanted)?,
        ))),
    }
}

/// For a config that cannot be read beforehand.
fn adopt(wanted: &DesiredSettings) -> Step {
    let arguments = [
        if wanted.systemd_cgroup == Some(false) { "false" } else { "true" },
        wanted.pause_image.as_deref().unwrap_or_default(),
        CNI_FOLDER,
        if wanted.reads_hosts_folder { containerd::HOSTS_FOLDER } else { "" },
    ];
    let commands = call("adopt_containerd", arguments) + "restart_service containerd\nstart_service containerd\n";
    Step::script(StepKind::Containerd, format!("Merge the node's settings into {CONFIG}"), commands)
}

/// `None` when containerd already runs with `wanted`.
pub fn reconfigure(host: &Host, wanted: &DesiredSettings) -> Result<Option<Step>, String> {
    let is_set = matches!(host.containerd().settings(), Some(Ok(settings)) if settings.satisfy(wanted));
    // One that could not be asked in time is not restarted for that.
    let is_up = host.containerd().cri_state() == Some("ok")
        || (host.systemd().runs("containerd") && !host.has_section(Section::Runtime));
    let is_enabled = host.systemd().service("containerd").is_none_or(|unit| unit.is_enabled());
    let (title, before) = match (is_set, host.systemd().runs("containerd")) {
        (true, _) if is_up && is_enabled => return Ok(None),
        (true, true) if !is_up => ("Restart containerd".to_owned(), "restart_service containerd\n".to_owned()),
        (true, _) => ("Start containerd, now and at boot".to_owned(), String::new()),
        (false, running) => {
            let restart = if running { "restart_service containerd\n" } else { "" };
            (
                format!("Merge the node's settings into {CONFIG}, and restart containerd"),
                write_config(Some(host), wanted)? + restart,
            )
        }
    };
    Ok(Some(Step::script(StepKind::Containerd, title, before + "start_service containerd\n")))
}

fn write_config(host: Option<&Host>, wanted: &DesiredSettings) -> Result<String, String> {
    let existing = host.and_then(|host| host.file(CONFIG));
    // What was cut short or was not UTF-8 is not known well enough to be changed.
    if existing.is_some_and(|text| text.len() >= 262_144 || text.contains(char::REPLACEMENT_CHARACTER)) {
        return Err("it is over 256 KiB, or not UTF-8".to_owned());
    }
    Ok(files::edit(CONFIG, existing, &containerd::merge(existing.unwrap_or_default(), wanted)?))
}

/// Only a head start, which nothing waits for: the kubelet would pull them one at a time, and only once it has pods.
pub(crate) fn images(setup: &NodeSetup) -> Option<Step> {
    let host = setup.host?;
    if setup.request.spec.egress.offline {
        return offline::images(setup, host);
    }
    // ctr would not use the daemon's proxy, nor mirrors set in its config file.
    let has_inline_mirrors = matches!(host.containerd().settings(), Some(Ok(settings)) if settings.has_inline_mirrors);
    if has_inline_mirrors
        || setup.request.spec.egress.http_proxy.is_some()
        || host.proxies().env("containerd") != ProxyEnv::default()
    {
        return None;
    }
    let pause = pause_image(setup);
    // kube-proxy's is large and Ready does not wait for it, so it would only slow the kubelet's start.
    let of_pod_network = setup.cluster.essential_images().into_iter().filter(|image| !image.contains("/kube-proxy:"));
    let needed = [pause.as_str()].into_iter().chain(of_pod_network).map(qualified_image);
    let missing: Vec<String> = needed.filter(|image| !host.containerd().has_image(image)).collect();
    let commands = call("pull_in_background", &missing);
    (!missing.is_empty())
        .then(|| Step::script(StepKind::Images, "Start pulling the images that every node runs", commands))
}
