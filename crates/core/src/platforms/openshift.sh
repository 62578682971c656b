#!/bin/sh
# Reads OpenShift's first boot. collect/platforms.sh lists the hooks.

openshift_is_in_first_boot() { [ -e /etc/ignition-machine-config-encapsulated.json ]; } # it is deleted at the end
openshift_proxied_units() { ! openshift_is_in_first_boot || echo machine-config-daemon-pull; }

openshift_first_boot() {
  ask_systemd show -p ExecStart machine-config-daemon-pull | grep -oE '[a-zA-Z0-9._:/-]+@sha256:[0-9a-f]{64}' | sed 's/^/image: /;q'
  ! grep -qsE '^\s*\[\[registry\.mirror' /etc/containers/registries.conf /etc/containers/registries.conf.d/*.conf || echo 'mirrors: yes'
  required journalctl -q -b -u machine-config-daemon-pull -u machine-config-daemon-firstboot -n 40 -o cat | as_log
}
