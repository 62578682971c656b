#!/bin/sh
# Downloads over the host's own network. offline.sh takes this file's place with --offline.
# shellcheck disable=SC2154 # prelude.sh sets $only_ipv4

download_url() { printf %s "$1"; }

apt_tool() { # apt_tool PROGRAM ARGUMENT...
  program=$1
  shift
  if $only_ipv4; then set -- -o Acquire::ForceIPv4=true "$@"; fi
  "$program" -o Acquire::Retries=1 -o Acquire::http::Timeout=20 "$@"
}

run_dnf() { dnf "$@"; }
