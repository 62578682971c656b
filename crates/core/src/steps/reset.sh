#!/bin/sh
# The parts of a reset. Each removes only what Kubernetes made, by its exact name, and backs up anything else first.
# shellcheck disable=SC2317,SC2329 # some are called through each_entry

backups=/var/lib/joinctl/backup
kept=/var/lib/joinctl/kept
pod_list=/run/joinctl/pods
etcd_mark=/var/lib/joinctl/removing-etcd

copy_entry() { # copy_entry FROM TO [OPTION]
  mkdir -p "${2%/*}"
  cp -a -x -T ${3:+"$3"} "$1" "$2"
}

back_up_foreign_entries() { each_entry '' back_up_entry; }

back_up_entry() {
  ! is_kubernetes_file "$1" || return 0
  install -d -m 700 "$backups"
  copy_entry "$1" "$backups$1" --backup=numbered
  echo "backed up $1"
}

# After a join that did not finish, the operator's files go back where they were. $1 lists what was there before it.
keep_entries() {
  before=$1
  put_entries_back
  rm -rf "$kept.new"
  install -d -m 700 "$kept.new"
  each_entry '' keep_entry
  mv "$kept.new" "$kept"
}

keep_entry() {
  if ! is_kubernetes_file "$1" || grep -qsxF -- "$1" "$before"; then copy_entry "$1" "$kept.new$1"; fi
}

put_entries_back() {
  each_entry "$kept" put_entry_back
  rm -rf "$kept"
}

put_entry_back() { copy_entry "$kept$1" "$1" --remove-destination; }

note_pods() { # note_pods UID...: a pod's cgroup is named for its UID, with dashes or with underscores
  for pod in /var/lib/kubelet/pods/*; do
    [ ! -d "$pod" ] || set -- "$@" "${pod##*/}"
  done
  for uid; do printf 'pod%s\n' "$uid" "$(echo "$uid" | tr - _)"; done >>"$pod_list"
}

# kubeadm writes the manifest before etcd writes any data, so data without one is somebody else's.
note_etcd_member() {
  [ ! -e /etc/kubernetes/manifests/etcd.yaml ] || { mkdir -p "${etcd_mark%/*}" && touch "$etcd_mark"; }
}

remove_etcd_data() { # remove_etcd_data FOLDER
  [ ! -e "$etcd_mark" ] || rm -rf "$1/member"
  rm -f "$etcd_mark"
}

kubeadm_reset() { # kubeadm_reset OPTION...
  # kubeadm's own phase for etcd would empty /var/lib/etcd on any host, whoever's etcd lives there.
  if command -v kubeadm >/dev/null; then
    kubeadm reset --force --skip-phases remove-etcd-member --cert-dir /etc/kubernetes/pki "$@"
  fi
  end_pods
  rm -f /etc/kubernetes/kubelet.conf /etc/kubernetes/bootstrap-kubelet.conf /etc/kubernetes/pki/ca.crt
}

# kubeadm only warns when the runtime is down or has lost track of its containers, and those would run on.
end_pods() {
  for signal in TERM 0 0 0 0 KILL 0 0 0 0 last; do
    left=$(grep -lsF -f "$pod_list" /proc/[0-9]*/cgroup | cut -d/ -f3)
    [ -n "$left" ] || { rm -f "$pod_list" && return; }
    for pid in $left; do [ "$signal" = last ] || kill -s "$signal" "$pid" 2>/dev/null || true; done
    sleep 1
  done
  echo "these pod processes could not be stopped: $(echo "$left" | xargs)"
  return 1
}

remove_unless_listed() { # remove_unless_listed LIST FILE...
  list=$1 && shift
  for own_file; do grep -qsxF -- "$own_file" "$list" || rm -f "$own_file"; done
}

remove_cni_config() { # remove_cni_config FILE [NETWORK]
  backup "$1"
  rm -f "$1"
  [ -z "${2:-}" ] || rm -rf "/var/lib/cni/networks/$2"
}

remove_pod_routes() { # remove_pod_routes RANGE...
  for range; do
    ip route flush root "$range" proto bird 2>/dev/null || true
    ip address flush dev tunl0 to "$range" 2>/dev/null || true
  done
}

remove_devices() {
  for device; do ip link delete "$device" 2>/dev/null || true; done
}

# The changes go in without a flush, so that no other rule is rewritten, nor its counters reset.
remove_kubernetes_rules() {
  for family in ip ip6; do
    nft delete table "$family" kube-proxy 2>/dev/null || true
    for tool in "${family}tables-nft" "${family}tables-legacy" "${family}tables"; do
      # Asking a back end that has no tables would load its modules.
      case $tool in *-legacy) grep -qs . "/proc/net/${family}_tables_names" || continue ;; esac
      rules=$("$tool-save" 2>/dev/null) || continue
      changes=$(printf '%s\n' "$rules" | kubernetes_rule_removals)
      [ -n "$changes" ] || continue
      printf '%s\n' "$rules" >"/run/joinctl/$tool.rules"
      install -d -m 700 "$backups"
      cp --backup=numbered "/run/joinctl/$tool.rules" "$backups/"
      printf '%s\n' "$changes" | "$tool-restore" --noflush || echo "$tool kept the rules of Kubernetes; a reboot clears them"
    done
  done
}
