#!/bin/sh
# shellcheck disable=SC2154 # the script's head sets $planned_for and $node_name
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export LC_ALL=C

tell() { # standard input goes to the log, and to the serial console, which may be all that anyone can see
  text=$(sed -E 's/\b([a-z0-9]{6})\.[a-z0-9]{16}\b/\1.hidden/g')
  printf '%s\n' "$text"
  [ -t 1 ] || printf '%s\n' "$text" | timeout 10 tee -a /dev/console >/dev/null 2>&1 || true
}

say() { echo "joinctl: $1" | tell; }

check_machine() {
  [ "$(id -u)" = 0 ] || { say "run this as root" && exit 1; }
  # shellcheck source=/dev/null
  found=$(. /etc/os-release && echo "$ID-$VERSION_ID")
  case $found in
    "$planned_for" | "$planned_for".*) ;;
    *) say "unsupported OS: this was planned for $planned_for, and the machine runs $found" && exit 1 ;;
  esac
  [ ! -e /etc/kubernetes/kubelet.conf ] || { say "/etc/kubernetes/kubelet.conf already exists, so nothing was changed" && exit 1; }
  if command -v containerd >/dev/null || [ -s /etc/containerd/config.toml ]; then
    say "this image has a containerd or its config, which only joinctl add can merge" && exit 1
  fi
  echo "$node_name" | grep -xE '[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?' | grep -qvE '^localhost(\.|$)' ||
    { say "the host name $node_name cannot be a Node's name" && exit 1; }
  install -d -m 700 /run/joinctl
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
  } | tell
  exit 1
}
