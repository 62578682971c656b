#!/bin/sh
# What the return proxy's unit runs on a node, with `start` or `stop`.
# The pin is written at each boot, since cloud-init may rewrite /etc/hosts.
# shellcheck disable=SC2154 # the lines before this text set $rules, $family, $table, $mark and $pin

set -e
others=$(grep -vF "$mark" /etc/hosts || true)
if [ "$1" = start ]; then
  nft -f "$rules"
  printf '%s\n' ${pin:+"$pin $mark"} "$others" >/etc/hosts
else
  printf '%s\n' "$others" >/etc/hosts
  nft delete table "$family" "$table" || true
fi
