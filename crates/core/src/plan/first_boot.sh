#!/bin/sh
# Checks a new machine, finds its name and address, and runs the steps where nobody watches.

PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export LC_ALL=C

report() { # standard input goes to the log, and to the serial console, which may be all that anyone can see
  text=$(sed -E 's/\b([a-z0-9]{6})\.[a-z0-9]{16}\b/\1.hidden/g')
  printf '%s\n' "$text"
  [ -t 1 ] || printf '%s\n' "$text" | timeout 10 tee -a /dev/console >/dev/null 2>&1 || true
}

say() { echo "joinctl: $1" | report; }

fail() { say "cannot join: $1" && exit 1; }

# shellcheck disable=SC2018,SC2019 # a Node's name is ASCII
check_machine() { # check_machine OS [NODE-NAME]: sets $node_name and $has_containerd
  node_name=${2:-$(uname -n | tr A-Z a-z)}
  [ "$(id -u)" = 0 ] || fail "run this as root"
  # shellcheck source=/dev/null
  found=$(. /etc/os-release && echo "$ID-$VERSION_ID")
  case $found in
    "$1" | "$1".*) ;;
    *) fail "unsupported OS: this was planned for $1, and the machine runs $found" ;;
  esac
  [ ! -e /etc/kubernetes/kubelet.conf ] || fail "/etc/kubernetes/kubelet.conf already exists, so nothing was changed"
  has_containerd=$(command -v containerd || true)
  [ -n "$has_containerd" ] || [ ! -s /etc/containerd/config.toml ] ||
    fail "this image has a config for containerd and not the program, which only joinctl add can merge"
  echo "$node_name" | grep -xE '[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?' | grep -qvE '^localhost(\.|$)' ||
    fail "the host name $node_name cannot be a Node's name"
  install -d -m 700 /run/joinctl
}

find_address() { # find_address dev INTERFACE | to RANGE: sets $node_ip
  node_ip=$(ip -o address show "$@" scope global | sed -n '1s/.* inet6\? \([^/ ]*\).*/\1/p')
  [ -n "$node_ip" ] || { echo "joinctl: this machine has no address that fits --node-ip ($*)"; exit 1; }
}

find_address_towards() { # find_address_towards HOST 4|6: sets $node_ip, to nothing if there is no route
  node_ip=$(ip route get "$(getent "ahostsv$2" "$1" | sed -n '1s/ .*//p')" 2>/dev/null | sed -n '/ dev lo /!s/.* src \([^ ]*\).*/\1/p')
}

# cloud-init prints them too, but only after this script, and a join that hangs is diagnosed over SSH before then.
say_host_keys() {
  for key in /etc/ssh/ssh_host_ed25519_key.pub /etc/ssh/ssh_host_ecdsa_key.pub; do
    [ ! -s $key ] || say "host key $(cut -d ' ' -f 1,2 $key)"
  done
}

# shellcheck disable=SC2034 # join.sh reads it
find_provider_id() { # find_provider_id PREFIX PATTERN: sets $provider_id, to nothing if cloud-init has no such ID
  provider_id=$(grep -sxE "$2" /var/lib/cloud/data/instance-id || true)
  provider_id=${provider_id:+$1$provider_id}
}

run() { # run FUNCTION TITLE
  say "$2"
  (
    set -e
    "$1"
  ) </dev/null >/run/joinctl/first-boot.log 2>&1
  status=$?
  [ $status != 0 ] || return 0
  {
    echo "joinctl: this step failed: $2"
    tail -n 60 /run/joinctl/first-boot.log
    for unit in containerd kubelet; do
      # The first lines hold the cause. The last are often about what kubeadm has since cleaned up.
      journalctl -q -b -u $unit --no-pager | grep -E ' [EF][0-9]{4} |level=(error|fatal)|[Ee]rror: |containerd: ' | cut -c 1-600 | head -n 30
    done
    echo "joinctl: give the lines above to: joinctl explain"
  } | report
  exit 1
}
