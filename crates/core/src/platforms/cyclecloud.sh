#!/bin/sh
# Reads CycleCloud's agent. collect/platforms.sh lists the hooks.

describe_jetpack() {
  cd /opt/cycle/jetpack 2>/dev/null || return 0
  echo 'agent: jetpackd'
  { grep -soE '"url" *: *"[^"]+' config/connection.json; grep -soE '"web_server" *: *"[^"]+' config/node.json; } | sed 's,\\/,/,g' | first_url
  { ls /var/lib/waagent/custom-script/download/*/jetpack-*.tar.gz || timeout 2 bin/jetpack -v 2>&1; } 2>/dev/null |
    grep -oE '[0-9]+\.[0-9]+\.[0-9]+' | sed 's/^/version: /;q'
  find logs/installation.log logs/initialize.log logs/jetpack.log logs/jetpackd.log -mmin -60 -exec tail -q -n 40 {} + 2>/dev/null | as_log
}

cyclecloud_agents() { [ ! -d /opt/cycle/jetpack ] || (describe_jetpack); }
cyclecloud_proxied_units() { [ ! -d /opt/cycle/jetpack ] || echo jetpackd; }
