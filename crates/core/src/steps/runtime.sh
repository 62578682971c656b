#!/bin/sh
# Pulls images with containerd's own client.

pull_in_background() { # pull_in_background IMAGE...
  for image; do
    timeout 120 ctr -n k8s.io images pull --hosts-dir /etc/containerd/certs.d "$image" >/dev/null 2>&1 &
  done
}
