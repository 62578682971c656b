#!/bin/sh
# A node's end of a return proxy.

apt_install_nft() { command -v nft >/dev/null || { apt_update && apt_install nftables; }; }

dnf_install_nft() { command -v nft >/dev/null || dnf_install nftables; }

remove_return_proxy() { # remove_return_proxy UNIT SCRIPT OTHER-FILE...
  [ -e "$2" ] || return 0
  systemctl -q disable --now "$1" || true
  sh "$2" stop
  shift
  rm -f "$@"
  remove_if_empty /etc/joinctl
  systemctl daemon-reload
}
