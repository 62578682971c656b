//! Changes the flags of a kubelet that is already set up.

use super::{KUBELET_FLAGS, Step};
use crate::facts::host::Host;
use crate::shell;

/// Changes flags of a kubelet that kubeadm set up. `None` when it has them already.
pub fn set_kubelet_flags(host: &Host, flags: &[(&str, String)]) -> Option<Step> {
    let differing: Vec<_> =
        flags.iter().filter(|(name, value)| host.kubelet_flag(name).as_ref() != Some(value)).collect();
    let mut commands = String::new();
    for path in [KUBELET_FLAGS, "/etc/default/kubelet", "/etc/sysconfig/kubelet"] {
        let Some(old) = host.file(path) else { continue };
        let mut text = old.to_owned();
        for (name, value) in &differing {
            let pattern = regex::Regex::new(&format!(r#"--{name}[= ][^\s"']+"#)).ok()?;
            let flag = format!("--{name}={value}");
            text = match pattern.is_match(&text) {
                true => pattern.replace_all(&text, regex::NoExpand(&flag)).into_owned(),
                false => text.replacen("KUBELET_KUBEADM_ARGS=\"", &format!("KUBELET_KUBEADM_ARGS=\"{flag} "), 1),
            };
        }
        if text != old {
            commands += &shell::put(path, &text);
        }
    }
    let listed: Vec<String> = differing.iter().map(|(name, value)| format!("--{name}={value}")).collect();
    (!commands.is_empty()).then(|| {
        Step::script(
            "kubelet-flags",
            format!("Restart the kubelet with {}", listed.join(" ")),
            commands + "restart_service kubelet\n",
        )
    })
}
