#!/bin/sh
# The addresses that the host-local plugin has handed out.

# The plugin's own lock keeps a new pod from taking a lease between the listing and the deletion.
release_leases() ( # release_leases FOLDER: deletes those whose first line names no sandbox that containerd knows
  exec 9>>"$1/lock"
  flock -w 10 9
  sandboxes=$(ctr -n k8s.io containers ls -q)
  namespaces=$(for namespace in /run/netns/*; do nsenter --net="$namespace" ip -o address 2>/dev/null || true; done)
  for lease in "$1"/*.*.*.*; do
    [ -f "$lease" ] || continue
    owner=$(head -n 1 "$lease" | tr -d '\r')
    case $namespaces in *" ${lease##*/}/"*) continue ;; esac
    printf '%s\n' "$sandboxes" | grep -qxF -- "${owner:-none}" || rm -f -- "$lease"
  done
)
