#!/bin/sh
# Finds the host's own etcd, a static pod or a service, and talks to it with the etcdctl that came with it.

has_etcd() {
  for file in /etc/kubernetes/manifests/etcd.yaml /etc/systemd/system/etcd.service /usr/lib/systemd/system/etcd.service /var/log/pods/kube-system_etcd-*; do
    [ ! -e "$file" ] || return 0
  done
  return 1
}

# Anyone can name a process etcd, and its etcdctl is about to run as root. So it has to be the service's, or root's in the static pod.
etcd_pid() {
  # shellcheck disable=SC2013 # paths in /proc have no spaces
  for pid in $(grep -lx etcd /proc/[0-9]*/comm 2>/dev/null | cut -d/ -f3); do
    for pod in /var/log/pods/kube-system_etcd-*; do
      if grep -qsF "pod${pod##*_}" "/proc/$pid/cgroup" && grep -qsE '^Uid:\s+0\s' "/proc/$pid/status"; then echo "$pid" && return; fi
    done
    if [ "$(systemctl show -p MainPID --value etcd)" = "$pid" ]; then echo "$pid" && return; fi
  done
}

etcd_settings() { # etcd_settings [PID]: as name=value, from the process or else from its files
  if [ -n "$1" ]; then
    cat "/proc/$1/environ" "/proc/$1/cmdline" | tr '\0' ' ' | sed -E 's/(--[a-z-]+) ([^-])/\1=\2/g' | tr ' ' '\n'
  else
    cat /etc/default/etcd /etc/etcd.env /etc/kubernetes/manifests/etcd.yaml
  fi 2>/dev/null | tr -d "\"'\r" | sed -nE -e 's/^ETCD_([A-Z_]+)=/--\L\1=/; :a; s/^(--[a-z-]*)_/\1-/; ta' \
    -e 's/^ *(- )?--(name|initial-cluster|listen-client-urls|trusted-ca-file|cert-file|key-file|data-dir)=/\2=/p'
}

etcd_ctl() { # etcd_ctl PID ARGUMENT...
  etcd=$1 && shift
  for pair in $(etcd_settings "$etcd"); do
    case $pair in
      listen-client-urls=*) set -- --endpoints "$(echo "${pair#*=}" | cut -d, -f1 | sed 's,//0\.0\.0\.0,//127.0.0.1,')" "$@" ;;
      trusted-ca-file=?*) set -- --cacert "${pair#*=}" "$@" ;;
      cert-file=?*) set -- --cert "${pair#*=}" "$@" ;;
      key-file=?*) set -- --key "${pair#*=}" "$@" ;;
    esac
  done
  env -i PATH=/usr/local/bin:/usr/bin:/bin:/opt/bin nsenter -t "$etcd" -m -r etcdctl "$@"
}
