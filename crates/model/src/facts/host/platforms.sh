#!/bin/sh
# What other platforms leave on a host. Like collect.sh, which calls it, it writes nothing and prints no key or token.
# shellcheck disable=SC2317,SC2329 # the sections are called by name

agent_units() { # the units of k3s, RKE2 and Rancher that are in use; RKE2 installs two, and runs one
  [ -d /etc/rancher ] || [ -d /var/lib/rancher ] || return 0
  for unit in k3s k3s-agent rke2-agent rke2-server rancher-system-agent; do
    case $unit:$(ask_systemd show --value -p ActiveState,LoadState,UnitFileState "$unit" | sort | tr '\n' ' ') in
      *:active* | *:activating* | *enabled* | *failed* | rancher-*loaded*) echo "$unit" ;;
    esac
  done 2>/dev/null
}

is_in_first_boot() { [ -e /etc/ignition-machine-config-encapsulated.json ]; } # OpenShift deletes it at the end

proxied_units() {
  agent_units
  [ ! -d /opt/cycle/jetpack ] || echo jetpackd
  ! is_in_first_boot || echo machine-config-daemon-pull
}

first_url() { grep -oE 'https?://[^"'"'"' ,;\\[:cntrl:]]+' | head -n 1 | sed -E 's,//[^/]*@,//,; s/^/server: /'; }
first_digest() { grep -oE '[0-9a-f]{64}' | head -n 1 | cut -c 1-16 | sed 's/^/pin: /'; }
as_log() { cut -c 1-1500 | sed 's/^/log: /'; }

unit_log() { # unit_log UNIT: what a running unit said lately, or the last words of one that does not run
  case $(systemctl show --value -p MainPID "$1") in
    0 | '') required_for agent_log journalctl -q -b -u "$1" -n 30 -o cat ;;
    *) required_for agent_log journalctl -q --since -2min -n 150 -o cat "_SYSTEMD_INVOCATION_ID=$(systemctl show --value -p InvocationID "$1")" ;;
  esac | as_log
}

describe_jetpack() {
  cd /opt/cycle/jetpack 2>/dev/null || return 0
  echo 'agent: jetpackd'
  { grep -soE '"url" *: *"[^"]+' config/connection.json; grep -soE '"web_server" *: *"[^"]+' config/node.json; } | sed 's,\\/,/,g' | first_url
  { ls /var/lib/waagent/custom-script/download/*/jetpack-*.tar.gz || timeout 2 bin/jetpack -v 2>&1; } 2>/dev/null |
    grep -oE '[0-9]+\.[0-9]+\.[0-9]+' | sed 's/^/version: /;q'
  find logs/installation.log logs/initialize.log logs/jetpack.log logs/jetpackd.log -mmin -60 -exec tail -q -n 40 {} + 2>/dev/null | as_log
}

first_setting() { printf '%s\n' "$settings" | sed -nE "/^[^a-zA-Z#]*($1)/{s/^[^:=]*[:=][ \"']*([A-Za-z0-9._-]*).*/\\1/p; q}"; }

describe_supervised() { # describe_supervised UNIT: flags outrank config files, and those the environment
  product=${1%%-*}
  settings=$(
    ask_systemd show -p ExecStart "$1" | grep -oE -- ' (--server|-s|--token|-t|--node-name)[= ][^ ]+| --with-node-id(=[^ ]+)?' |
      sed 's/^ -*s[a-z]*./server: /; s/^ --node-name./node-name: /; s/^ --with-node-id$/&=true/; s/^ --with-node-id=/with-node-id: /'
    grep -hs '' "/etc/rancher/$product/config.yaml" "/etc/rancher/$product/config.yaml.d/"*.y*ml | tr ',{' '\n' | tac
    { systemctl show --value -p Environment "$1" | xargs -r printf '%s\n'
      systemctl show -p EnvironmentFiles "$1" | sed -n 's/^EnvironmentFiles=\([^ ]*\).*/\1/p' | xargs -r cat; } | tac
  ) 2>/dev/null
  echo "agent: $1"
  printf '%s\n' "$settings" | grep -E '^[^a-zA-Z#]*(server"?:|(K3S|RKE2)_URL=)' | first_url
  printf '%s\n' "$settings" | grep -v '^ *#' | grep -oE 'K10[0-9a-f]{64}::' | cut -c 4- | first_digest
  node_name=$(first_setting 'node-name"?:|(K3S|RKE2)_NODE_NAME=')
  [ -n "$node_name" ] || node_name=$(uname -n)
  [ "$(first_setting 'with-node-id"?:')" != true ] || node_name=$node_name-$(head -n 1 /etc/rancher/node/id)
  echo "node-name: $node_name"
  unit_log "$1"
}

describe_rancher() { # once it is registered, it has its server's CA; until then, what its installer was told
  connection=/var/lib/rancher/agent/rancher2_connection_info.json
  installer=$(grep -hsE 'CATTLE_(SERVER|CA_CHECKSUM)=|system-agent-install\.sh' /usr/local/custom_script/install.sh /var/lib/cloud/instance/scripts/*)
  if [ -n "$1" ] && [ -s $connection ]; then
    echo 'agent: rancher-system-agent'
    grep -oE 'server: [^ ]+' $connection | first_url
    grep -oE 'certificate-authority-data: [A-Za-z0-9+/=]+' $connection
  elif [ -n "$installer$1" ]; then
    echo 'agent: rancher-system-agent'
    printf '%s\n' "$installer" | grep -oE -- '(CATTLE_SERVER=|--server[= ]).*' | first_url
    printf '%s\n' "$installer" | grep -oE -- '(CATTLE_CA_CHECKSUM=|--ca-checksum[= ]).{1,66}' | first_digest
  fi
  [ -z "$1" ] || unit_log rancher-system-agent
}

describe_pod() { # describe_pod AGENT FOLDER-PATTERN: by the log of its latest container, if that wrote lately
  [ -d /var/log/pods ] || return 0
  file=$(find -L /var/log/pods -maxdepth 3 -path "/var/log/pods/$2/*.log" -mmin -6 -printf '%T@ %p\n' 2>/dev/null | sort -n | tail -n 1 | cut -d' ' -f2-)
  [ -n "$file" ] || return 0
  echo "agent: $1"
  head -n 20 "$file" | grep -oE 'CATTLE_SERVER=[^ ]+' | first_url
  head -n 20 "$file" | grep -oE 'CATTLE_CA_CHECKSUM=[^ ]*' | first_digest
  tail -n 20 "$file" | grep -v 'INFO: Environment' | cut -d' ' -f4- | as_log
}

read_agents() {
  (describe_jetpack)
  units=$(agent_units)
  for unit in $(echo "$units" | grep -v rancher); do describe_supervised "$unit"; done
  describe_rancher "$(echo "$units" | grep rancher)"
  describe_pod cattle-cluster-agent 'cattle-system_cattle-*-agent-*'
  describe_pod konnectivity-agent '*_konnectivity-agent-*'
}

read_api_proxy() { # the servers behind the node's own proxy for the API server: Kubespray's, k3s's or RKE2's
  {
    sed -n '/^\s*upstream kube_apiserver/,/}/p' /etc/nginx/nginx.conf | grep -E '^\s*server '
    sed -n '/^backend kube_api_backend/,/^[a-z]/p' /etc/haproxy/haproxy.cfg | grep -E '^\s*server '
    cat /var/lib/rancher/k3s/agent/etc/k3s-agent-load-balancer.json /var/lib/rancher/rke2/agent/etc/rke2-api-server-agent-load-balancer.json |
      grep -v ServerURL
  } 2>/dev/null | grep -oE '([0-9.]+|\[[0-9a-fA-F:]+\]):[0-9]+'
}

read_bgp() { required ss -Htn state established '( sport = :179 or dport = :179 )'; }
read_crio_log() { journal crio; }

read_log_files() { # RKE2's kubelet, and its containerd and k3s's, write to files. One that is not being written says nothing of now
  for folder in $(rancher_folders); do
    for file in "$folder/agent/logs/kubelet.log" "$folder/agent/containerd/containerd.log"; do
      [ -f "$file" ] || continue
      printf '\n==> %s <==\n' "$file"
      required find -L "$file" -mmin -10 -exec tail -n 100 {} + | cut -c 1-2000 | mask
    done
  done
}

read_first_boot() {
  ask_systemd show -p ExecStart machine-config-daemon-pull | grep -oE '[a-zA-Z0-9._:/-]+@sha256:[0-9a-f]{64}' | sed 's/^/image: /;q'
  ! grep -qsE '^\s*\[\[registry\.mirror' /etc/containers/registries.conf /etc/containers/registries.conf.d/*.conf || echo 'mirrors: yes'
  required journalctl -q -b -u machine-config-daemon-pull -u machine-config-daemon-firstboot -n 40 -o cat | as_log
}

want_platforms() {
  want agents
  exists /etc/nginx || exists /etc/haproxy || exists /var/lib/rancher; want_if $? api_proxy
  exists /etc/kubernetes || exists /var/lib/kubelet; want_if $? bgp
  has crio; want_if $? crio_log
  exists /etc/rancher || exists /var/lib/rancher; want_if $? log_files
  is_in_first_boot; want_if $? first_boot
}
