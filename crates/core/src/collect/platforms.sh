#!/bin/sh
# Calls the collectors of other platforms. Like collect.sh, they write nothing and print no key or token.
# On a host that does not have its platform, a hook starts no process.
# A collector defines PREFIX_HOOK for each hook that it needs, and $HOOK_hooks lists those functions:
#   agents                           prints "agent: PROGRAM", and then its server, pin, version, node-name and log
#   proxied_units                    prints the units whose proxy settings matter
#   kubeconfigs                      prints patterns for where the kubelet's kubeconfig may be
#   has_api_proxy, api_upstreams     prints the servers behind the node's own proxy for the API server
#   has_log_files, log_files         prints the end of the kubelet's and containerd's log files, as head -v would
#   is_in_first_boot, first_boot     prints the state of the work that comes before the kubelet
# shellcheck disable=SC2317,SC2329,SC2154 # the sections are called by name, and the caller sets the variables

run_each() { for hook in $1; do "$hook"; done; }
is_any() {
  for hook in $1; do "$hook" && return; done
  return 1
}

first_url() { grep -oE 'https?://[^"'"'"' ,;\\[:cntrl:]]+' | sed -E 's,//[^/]*@,//,; s/^/server: /; q'; }
first_digest() { grep -oE '[0-9a-f]{64}' | sed -E 's/^(.{16}).*/pin: \1/; q'; }
as_log() { cut -c 1-1500 | sed 's/^/log: /'; }

unit_log() { # unit_log UNIT: what a running unit said lately, or the last words of one that does not run
  case $(exec systemctl show --value -p MainPID "$1") in
    0 | '') required_for agent_log journalctl -q -b -u "$1" -n 30 -o cat ;;
    *) required_for agent_log journalctl -q --since -2min -n 150 -o cat "_SYSTEMD_INVOCATION_ID=$(exec systemctl show --value -p InvocationID "$1")" ;;
  esac | as_log
}

# FUNCTION is given the log file, and prints the settings that it shows.
describe_pod() { # describe_pod AGENT FOLDER-PATTERN [FUNCTION]: by the log of its latest container, if that wrote lately
  # shellcheck disable=SC2086 # a pattern
  exists /var/log/pods/$2 || return 0
  file=$(find -L /var/log/pods -maxdepth 3 -path "/var/log/pods/$2/*.log" -mmin -6 -printf '%T@ %p\n' 2>/dev/null | sort -n | tail -n 1 | cut -d' ' -f2-)
  [ -n "$file" ] || return 0
  echo "agent: $1"
  [ $# -lt 3 ] || "$3" "$file"
  tail -n 20 "$file" | grep -v 'INFO: Environment' | cut -d' ' -f4- | as_log
}

platform_kubeconfigs() { run_each "$kubeconfigs_hooks"; }
proxied_units() { run_each "$proxied_units_hooks"; }

read_agents() { run_each "$agents_hooks"; }
read_api_proxy() { run_each "$api_upstreams_hooks" 2>/dev/null | grep -oE '([0-9.]+|\[[0-9a-fA-F:]+\]):[0-9]+'; }
read_log_files() { run_each "$log_files_hooks"; }
read_first_boot() { run_each "$first_boot_hooks"; }
read_bgp() { required ss -Htn state established '( sport = :179 or dport = :179 )'; }
read_crio_log() { journal crio; }

want_platforms() {
  want agents
  is_any "$has_api_proxy_hooks"; want_if $? api_proxy
  exists /etc/kubernetes || exists /var/lib/kubelet; want_if $? bgp
  has crio; want_if $? crio_log
  is_any "$has_log_files_hooks"; want_if $? log_files
  is_any "$is_in_first_boot_hooks"; want_if $? first_boot
}
