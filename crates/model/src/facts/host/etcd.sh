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
  for file in $(exec grep -slx etcd /proc/[0-9]*/comm); do
    pid=${file#/proc/} && pid=${pid%/*}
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

become_etcdctl() { # become_etcdctl PID SETTINGS ARGUMENT...: replaces the shell
  etcd=$1 pairs=$2 && shift 2
  for pair in $pairs; do
    case $pair in
      listen-client-urls=*)
        url=${pair#*=} && url=${url%%,*}
        case $url in *//0.0.0.0*) url=${url%%//*}//127.0.0.1${url#*//0.0.0.0} ;; esac
        set -- --endpoints "$url" "$@"
        ;;
      trusted-ca-file=?*) set -- --cacert "${pair#*=}" "$@" ;;
      cert-file=?*) set -- --cert "${pair#*=}" "$@" ;;
      key-file=?*) set -- --key "${pair#*=}" "$@" ;;
    esac
  done
  exec env -i PATH=/usr/local/bin:/usr/bin:/bin:/opt/bin nsenter -t "$etcd" -m -r etcdctl "$@"
}

etcd_ctl() ( # etcd_ctl PID ARGUMENT...
  etcd=$1 && shift
  become_etcdctl "$etcd" "$(etcd_settings "$etcd")" "$@"
)
