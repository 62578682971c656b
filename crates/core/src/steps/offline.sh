#!/bin/sh
# With --offline, $supply is a loopback URL that leads through SSH to the operator's machine. The package manager and ctr
# get copies of their settings that point there, in a folder that goes when the run ends. They check signatures and digests as ever.
# shellcheck disable=SC2154 # the run sets $supply and $supplied

through_supply() { sed -E "s,\b(https?)://,$supply/\1/,g"; }

supplied_apt() { # supplied_apt PROGRAM ARGUMENT...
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

supplied_dnf() {
  mkdir -p "$supplied/repos"
  for file in /etc/yum.repos.d/*.repo; do
    sed '/^proxy *=/d' "$file" | through_supply >"$supplied/repos/${file##*/}"
  done
  no_proxy=127.0.0.1 dnf "--setopt=reposdir=$supplied/repos" "--setopt=cachedir=$supplied/cache" "--setopt=logdir=$supplied/log" \
    --setopt=proxy= --setopt=timeout=120 "$@"
}

supplied_pull() { # supplied_pull IMAGE: pinned, since the kubelet could not pull it again
  mkdir -p "$supplied/hosts/${1%%/*}"
  # containerd 1.7 insists on the table of mirrors, even an empty one.
  printf 'server = "%s"\noverride_path = true\n[host]\n' "$supply/registry/${1%%/*}" >"$supplied/hosts/${1%%/*}/hosts.toml"
  echo "Bringing $1"
  ctr -n k8s.io images pull --hosts-dir "$supplied/hosts" "$1" >/dev/null &&
    ctr -n k8s.io images label "$1" io.cri-containerd.pinned=pinned >/dev/null
}
