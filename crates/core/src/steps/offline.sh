#!/bin/sh
# With --offline, $supply is a loopback URL that leads through SSH to the operator's machine. The package manager and ctr
# get copies of their settings that point there, in a folder that goes when the run ends. They check signatures and digests as ever.
# This file takes the place of online.sh.
# shellcheck disable=SC2154 # the run sets $supply, $supplied and $hosts_toml

through_supply() { sed -E "s,\b(https?)://,$supply/\1/,g"; }

download_url() { echo "$1" | through_supply; }

apt_tool() { # apt_tool PROGRAM ARGUMENT...
  mkdir -p "$supplied/sources" "$supplied/lists/partial"
  for file in /etc/apt/sources.list /etc/apt/sources.list.d/*; do
    [ -f "$file" ] || continue
    text=$(cat "$file")
    # shellcheck disable=SC2013 # a URI has no spaces
    for list in $(grep -oE 'mirror\+file:\S+' "$file"); do
      text=$(printf '%s\n' "$text" | sed "s|$list|$(grep -oE '^https?://\S+' "${list#*:}" | head -n 1)|")
    done
    printf '%s\n' "$text" | through_supply >"$supplied/sources/${file##*/}"
  done
  program=$1 && shift
  "$program" -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$supplied/sources" -o "Dir::State::Lists=$supplied/lists" \
    -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= -o Acquire::http::Proxy::127.0.0.1=DIRECT -o Acquire::http::Timeout=120 "$@"
}

run_dnf() {
  mkdir -p "$supplied/repos"
  for file in /etc/yum.repos.d/*.repo; do
    sed '/^proxy *=/d' "$file" | through_supply >"$supplied/repos/${file##*/}"
  done
  no_proxy=127.0.0.1 dnf "--setopt=reposdir=$supplied/repos" "--setopt=cachedir=$supplied/cache" "--setopt=logdir=$supplied/log" \
    --setopt=proxy= --setopt=timeout=120 "$@"
}

pull_through_ssh() { # pull_through_ssh IMAGE: pinned, since the kubelet could not pull it again
  mkdir -p "$supplied/hosts/${1%%/*}"
  printf '%s%s%s' "${hosts_toml%'<registry>'*}" "${1%%/*}" "${hosts_toml#*'<registry>'}" >"$supplied/hosts/${1%%/*}/hosts.toml"
  echo "Bringing $1"
  ctr -n k8s.io images pull --hosts-dir "$supplied/hosts" "$1" >/dev/null &&
    ctr -n k8s.io images label "$1" io.cri-containerd.pinned=pinned >/dev/null
}

pull_kubeadm_images() { # pull_kubeadm_images CLUSTER-CONFIGURATION [WORD]: with WORD, only those that have it in their name
  write_private /run/joinctl/images.yaml "$1"
  images=$(kubeadm config images list --config /run/joinctl/images.yaml)
  for image in $images; do
    case $image in *"${2:-}"*) pull_through_ssh "$image" ;; esac
  done
}

allow_failure() { ("$@") || true; } # allow_failure COMMAND...
