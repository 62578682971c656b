#!/bin/sh
# Ends the `kubeadm join` that joinctl started, if it still runs.

abandon_join() { # abandon_join CONFIG DISCOVERY
  # shellcheck disable=SC2013 # paths in /proc have no spaces
  for file in $(grep -lx kubeadm /proc/[0-9]*/comm 2>/dev/null); do
    if grep -qF "$1" "${file%/comm}/cmdline"; then kill "$(echo "$file" | cut -d/ -f3)"; fi
  done
  rm -f "$1" "$2"
  if [ -e /var/lib/kubelet/pki/kubelet-client-current.pem ]; then
    rm -f /etc/kubernetes/bootstrap-kubelet.conf
  # etcd may count on this member already, and needs a kubelet to run it after a reboot. That starts with either file.
  elif [ ! -e /etc/kubernetes/manifests/etcd.yaml ]; then
    # Stopped, its last lines in the journal stay the ones that matter.
    systemctl stop kubelet
    rm -f /etc/kubernetes/bootstrap-kubelet.conf
  fi
}
