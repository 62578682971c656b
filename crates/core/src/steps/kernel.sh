#!/bin/sh
# Swap, modules and sysctls.

comment_out_swap_in_fstab() {
  [ ! -s /etc/fstab ] || put /etc/fstab "$(sed -E 's/^\s*[^#[:space:]]+\s+\S+\s+swap(\s|$)/# &/' /etc/fstab)"
}

# zram and partitions that systemd finds by itself are not in fstab.
mask_swap_units() {
  systemctl list-units --type=swap --state=active --plain --no-legend | cut -d' ' -f1 |
    while read -r unit; do systemctl mask -- "$unit" || systemctl disable -- "$unit"; done
}

turn_swap_off() { [ "$(wc -l </proc/swaps)" -le 1 ] || swapoff -a; }

load_module() { # load_module NAME: unless the kernel provides it already
  case $1 in
    overlay) grep -qw overlay /proc/filesystems ;;
    br_netfilter) [ -d /proc/sys/net/bridge ] ;;
    *) [ -e /proc/sys/net/netfilter/nf_conntrack_count ] ;;
  esac || modprobe "$1"
}

# Some Enterprise Linux images leave modules out. Unversioned, the package may be for a newer kernel.
load_or_install_module() { load_module "$1" || { dnf_install "kernel-modules-extra-$(uname -r)" && modprobe "$1"; }; }

set_sysctl() { echo "$2" >"/proc/sys/$1"; } # set_sysctl PATH VALUE

keep_advertised_routes() { # keep_advertised_routes SYSCTL-FILE
  for device in $(ip -6 -o route show default proto ra | sed -n 's/.* dev \([^ ]*\).*/\1/p'); do
    echo "net/ipv6/conf/$device/accept_ra = 2" >>"$1"
    set_sysctl "net/ipv6/conf/$device/accept_ra" 2
  done
}

accepting_cgroup_v1() { # accepting_cgroup_v1 KUBEADM-COMMAND...
  [ -e /sys/fs/cgroup/cgroup.controllers ] || set -- "$@" --ignore-preflight-errors=SystemVerification
  "$@"
}
