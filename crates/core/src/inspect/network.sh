#!/bin/sh
# The way that packets take through the host.
# shellcheck disable=SC2154 # records.sh sets the variables

inspect_route() { # inspect_route ARGUMENT...: those of ip route get
  ip route get "$@" 2>&1 | head -n 1 | put_lines route "$*" answer
  ip route get "$@" fibmatch | head -n 1 | put_lines route "$*" entry
}

inspect_network() {
  { ip -4 rule show && ip -6 rule show; } | put_lines network policy rule
  for type in blackhole unreachable prohibit; do
    ip -4 route show table all type "$type" | head -n 100 | sed "/^$type /!s/^/$type /"
  done | put_lines network policy dead_end
  ip neigh show nud permanent nud failed nud incomplete | head -n 300 | put_lines network neighbours entry
  ip xfrm policy list | grep -E '^src|action block|tmpl src' | head -n 60 | put_lines network ipsec policy
  inspect_devices
}

# The ends of pods' veth pairs are listed only if they are down, or attached to no bridge.
inspect_devices() {
  ip -o -d link show | grep -vE '^[0-9]+: (veth|cali|lxc|eni|azv|gke)[^ ]* <[^>]*,UP[,>].* master ' | head -n 300 |
    sed -nE "s/^[0-9]+: ([^:@ ]+)[^ ]* /device$tab\\1${tab}link=/p" | cut -c 1-420
  tc qdisc show | grep -E '^qdisc (netem|tbf|htb|ingress|clsact|blackhole|[pb]fifo) ' | grep -vE ' dev (cali|lxc|bwp)' | head -n 20 |
    while read -r _ kind _ _ device rest; do
      put device "$device" qdisc "$kind $rest"
      for hook in ingress egress root; do tc filter show dev "$device" "$hook"; done | grep -E 'action.*(drop|shot)|police|mirred|bpf' |
        head -n 4 | put_lines device "$device" filter
    done
  bridge link show | grep -E ' state (disabled|blocking) ' | head -n 20 | sed -nE "s/^[0-9]+: ([^:@ ]+)[^ ]* /device$tab\\1${tab}port=/p"
  set --
  for folder in /proc/sys/net/ipv4/conf/*; do
    case ${folder##*/} in veth* | cali* | lxc* | eni* | azv* | gke* | lo | default) continue ;; esac
    for name in forwarding rp_filter arp_ignore arp_filter arp_announce proxy_arp accept_local src_valid_mark drop_unicast_in_l2_multicast; do
      set -- "$@" "$folder/$name"
    done
  done
  [ $# = 0 ] || put_sysctls network sysctl "$@"
}

inspect_sandboxes() { # inspect_sandboxes NETWORK-NAMESPACE...
  for sandbox; do
    put_lines sandbox "$sandbox" line <<END
$(list_addresses "$sandbox")
END
  done
}

list_addresses() {
  exec nsenter --net="$1" ip -o -batch - <<END
address show scope global
route show default
END
}
