//! containerd, and the images that a node needs first.

use super::packages::{Containerd, Needs};
use super::{Step, Subject};
use crate::cluster::qualified_image;
use crate::containerd::{self, CNI_FOLDER, CONFIG, Wanted};
use crate::facts::host::Host;
use crate::proxy::ProxyEnv;
use crate::shell;

/// The cluster's pause image, unless someone chose another registry for this host.
pub(crate) fn pause_image(subject: &Subject) -> String {
    let set = subject.host.and_then(|host| host.containerd_settings()?.ok()?.pause_image);
    let is_custom =
        |image: &String| !["registry.k8s.io/", "k8s.gcr.io/"].iter().any(|upstream| image.starts_with(upstream));
    set.filter(is_custom).unwrap_or_else(|| subject.cluster.pause_image())
}

/// A member keeps a pause image that it has, and a folder that has plugins in it.
pub(crate) fn wanted(subject: &Subject) -> Wanted {
    let own =
        subject.host.filter(|_| subject.is_member).and_then(|host| Some((host, host.containerd_settings()?.ok()?)));
    let has_pause = own
        .as_ref()
        .is_some_and(|(host, settings)| settings.pause_image.as_ref().is_some_and(|image| host.has_image(image)));
    let has_plugins = own.as_ref().is_some_and(|(host, settings)| {
        settings.cni_folders.iter().any(|folder| host.paths_under(folder).next().is_some())
    });
    let reads_mirrors = subject.host.and_then(|host| host.containerd_settings()?.ok()).is_some_and(|settings| {
        settings.reads_hosts_folder() && Needs::of(subject).containerd == Containerd::Installed
    });
    Wanted {
        systemd_cgroup: Some(
            subject.kubelet_setting("cgroup-driver", "cgroupDriver").is_none_or(|driver| driver != "cgroupfs"),
        ),
        pause_image: (!has_pause).then(|| pause_image(subject)),
        cni_folder: (!has_plugins).then(|| CNI_FOLDER.to_owned()),
        reads_hosts_folder: !reads_mirrors && !super::egress::mirrors(subject).is_empty(),
    }
}

pub(super) fn containerd(subject: &Subject, needs: Needs) -> Result<Option<Step>, String> {
    let wanted = wanted(subject);
    match subject.host.filter(|_| needs.containerd == Containerd::Installed) {
        Some(host) => reconfigure(host, &wanted),
        // With the config there first, the package starts it once, and rightly.
        None => Ok(Some(Step::script(
            "containerd",
            format!("Put the node's settings in {CONFIG}"),
            write_config(subject.host, &wanted)?,
        ))),
    }
}

/// `None` when containerd already runs with `wanted`.
pub fn reconfigure(host: &Host, wanted: &Wanted) -> Result<Option<Step>, String> {
    let is_set = matches!(host.containerd_settings(), Some(Ok(settings)) if settings.satisfy(wanted));
    // One that could not be asked in time is not restarted for that.
    let is_up = host.cri_state() == Some("ok") || (host.runs("containerd") && !host.has_section("runtime"));
    let is_enabled = host.service("containerd").is_none_or(|unit| unit.is_enabled());
    let (title, before) = match (is_set, host.runs("containerd")) {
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
    Ok(Some(Step::script("containerd", title, before + "start_service containerd\n")))
}

fn write_config(host: Option<&Host>, wanted: &Wanted) -> Result<String, String> {
    let existing = host.and_then(|host| host.file(CONFIG));
    // What was cut short or was not UTF-8 is not known well enough to be changed.
    if existing.is_some_and(|text| text.len() >= 262_144 || text.contains(char::REPLACEMENT_CHARACTER)) {
        return Err("it is over 256 KiB, or not UTF-8".to_owned());
    }
    Ok(shell::edit(CONFIG, existing, &containerd::merge(existing.unwrap_or_default(), wanted)?))
}

/// Only a head start, which nothing waits for: the kubelet would pull them one at a time, and only once it has pods.
pub(super) fn images(subject: &Subject) -> Option<Step> {
    let host = subject.host?;
    if subject.request.egress.offline {
        return super::offline::images(subject, host);
    }
    // ctr would not use the daemon's proxy, nor mirrors set in its config file.
    let has_inline_mirrors = matches!(host.containerd_settings(), Some(Ok(settings)) if settings.has_inline_mirrors);
    if has_inline_mirrors
        || subject.request.egress.http_proxy.is_some()
        || host.proxy_env("containerd") != ProxyEnv::default()
    {
        return None;
    }
    let pause = pause_image(subject);
    // kube-proxy's is large and Ready does not wait for it, so it would only slow the kubelet's start.
    let of_pod_network = subject.cluster.essential_images().into_iter().filter(|image| !image.contains("/kube-proxy:"));
    let needed = [pause.as_str()].into_iter().chain(of_pod_network).map(qualified_image);
    let missing: Vec<String> = needed.filter(|image| !host.has_image(image)).collect();
    let commands = format!(
        "for image in {}; do\n  timeout 120 ctr -n k8s.io images pull --hosts-dir /etc/containerd/certs.d \"$image\" >/dev/null 2>&1 &\ndone\n",
        shell::words(&missing)
    );
    (!missing.is_empty()).then(|| Step::script("images", "Start pulling the images that every node runs", commands))
}
