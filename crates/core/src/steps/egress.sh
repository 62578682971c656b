#!/bin/sh
# Sets dnf's proxy.

set_dnf_proxy() { # set_dnf_proxy URL: in [main] alone, since a repository's section may have its own
  put /etc/dnf/dnf.conf "$(
    { grep -q '^\[main\]' /etc/dnf/dnf.conf || echo '[main]'; cat /etc/dnf/dnf.conf; } | url=$1 awk '
      /^\[/ { in_main = /^\[main\]/ }
      !(in_main && /^proxy *=/) { print }
      /^\[main\]/ { print "proxy=" ENVIRON["url"] }'
  )"
}
