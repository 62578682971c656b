#!/bin/sh
# What another control plane does for one that joins or leaves.

print_in_base64() { # print_in_base64 FILE...: one line for each
  for file; do
    text=$(base64 -w 0 "$file") || exit
    printf '%s\n' "$text"
  done
}

# etcd refuses the change for some seconds after a member has connected.
remove_etcd_member() { # remove_etcd_member ID
  for _ in $(seq 10); do
    output=$(etcd_ctl "$(etcd_pid)" --command-timeout 3s member remove "$1" 2>&1) && return
    case $output in *'member not found'*) return 0 ;; esac
    sleep 1
  done
  echo "$output" >&2
  return 1
}
