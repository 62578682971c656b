#!/bin/sh
# Opens ufw or firewalld, and notes how to close it again.
# NODES, PODS and PORTS are lists of words. A port is written 10250/tcp, 8472/udp or ipip.
# Each source is noted in $opened, after the PREFIX.

opened=/var/lib/joinctl/firewall-sources
undo=/var/lib/joinctl/firewall-undo

open_active_firewall() { # open_active_firewall NODES PODS PORTS PREFIX
  if grep -qs ^ENABLED=yes /etc/ufw/ufw.conf; then
    open_ufw "$@"
  elif systemctl -q is-active firewalld; then
    open_firewalld "$@"
  fi
}

note_opened() { for source in $1 $2; do echo "$3$source"; done >>"$opened"; } # note_opened NODES PODS PREFIX

# ufw has no word for IP-in-IP. Calico, which uses it, lets it in by a rule of its own.
open_ufw() { # open_ufw NODES PODS PORTS PREFIX
  for source in $1 $2; do
    for proto in tcp udp; do
      list=$(echo "$3" | tr ' ' '\n' | sed -n "s,/$proto,,p" | paste -sd, -)
      [ -z "$list" ] || ufw_allow '' from "$source" to any port "$list" proto $proto
    done
  done
  for range in $2; do
    ufw_allow route from "$range"
    ufw_allow route to "$range"
  done
  note_opened "$1" "$2" "$4"
}

# A rule that is there already is the operator's, and stays as it is.
# shellcheck disable=SC2086 # an empty $kind is no argument
ufw_allow() { # ufw_allow ''|route RULE...
  kind=$1 && shift
  ! ufw show added | sed "s/ comment .*//" | grep -qxF "ufw ${kind:+$kind }allow $*" || return 0
  ufw $kind allow "$@" comment joinctl
  echo "ufw $kind delete allow $*" >>"$undo"
}

# Node addresses stay in the interface's zone: a zone of their own would shut them out of SSH.
open_firewalld() { # open_firewalld NODES PODS PORTS PREFIX [INTERFACE]
  device=${5:-$(ip -o route show default | sed -n '1s/.* dev \([^ ]*\).*/\1/p')}
  zone=$(firewall-cmd --get-zone-of-interface="$device" 2>/dev/null) || zone=$(firewall-cmd --get-default-zone)
  # A zone that is bound to a range takes its packets first.
  zones="$zone $(firewall-cmd --get-active-zones | sed -n '/^[^ ]/h; /^ *sources: ./{g; s/ .*//p}' | grep -vxE "$zone|trusted|drop|block" || true)"
  for source in $1; do firewalld_allow "$3"; done
  for range in $2; do
    firewall-cmd -q --get-zone-of-source="$range" || firewalld_add --zone=trusted --add-source="$range"
  done
  note_opened "$1" "$2" "$4"
}

firewalld_allow() { # firewalld_allow PORTS: from $source, in each of $zones
  case $source in *:*) family=ipv6 ;; *) family=ipv4 ;; esac
  ports=$1 && shift
  for port in $ports; do
    match="port port=${port%/*} protocol=${port#*/}"
    [ "$port" != ipip ] || match='protocol value=4'
    set -- "$@" "--add-rich-rule=rule family=$family source address=$source $match accept"
  done
  for zone in $zones; do firewalld_add --zone="$zone" "$@"; done
}

# A reload would drop the operator's runtime rules, so each change is made twice instead.
firewalld_add() { # firewalld_add OPTION...
  firewall-cmd -q "$@"
  firewall-cmd -q --permanent "$@"
  removal=$(printf " '%s'" "$@" | sed "s/'--add-/'--remove-/g")
  echo "firewall-cmd -q$removal; firewall-cmd -q --permanent$removal" >>"$undo"
}

close_firewall() {
  [ ! -e "$undo" ] || sh "$undo" || true
  rm -f "$undo" "$opened"
}
