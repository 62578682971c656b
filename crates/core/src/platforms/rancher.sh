#!/bin/sh
# Reads the agents of Rancher, k3s and RKE2. collect/platforms.sh lists the hooks.
# shellcheck disable=SC2154 # the caller sets $rancher_units

has_rancher() { [ -d /etc/rancher ] || [ -d /var/lib/rancher ]; }

print_if_in_use() { # print_if_in_use UNIT PROPERTIES: RKE2 installs two units, and runs one
  case $1:$2 in *=active* | *=activating* | *enabled* | *failed* | rancher-*=loaded*) echo "$1" ;; esac
}

rancher_units_in_use() { # the units of k3s, RKE2 and Rancher
  # shellcheck disable=SC2086 # a list of units
  ! has_rancher || each_unit print_if_in_use ActiveState,LoadState,UnitFileState $rancher_units
}

rancher_folders() { # where k3s and RKE2 keep their data
  echo '/var/lib/rancher/*'
  [ ! -d /etc/rancher ] || grep -hsoE '^[^#a-z]*data-dir"?: *["'"'"']?/[^"'"'"', [:cntrl:]]+' /etc/rancher/*/config.yaml /etc/rancher/*/config.yaml.d/* |
    sed 's,^[^/]*,,'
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
  installer=
  if exists /usr/local/custom_script/install.sh || exists /var/lib/cloud/instance/scripts/*; then
    installer=$(exec grep -hsE 'CATTLE_(SERVER|CA_CHECKSUM)=|system-agent-install\.sh' /usr/local/custom_script/install.sh /var/lib/cloud/instance/scripts/*)
  fi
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

describe_cluster_agent() { # describe_cluster_agent LOG: it prints its environment as it starts
  head -n 20 "$1" | grep -oE 'CATTLE_SERVER=[^ ]+' | first_url
  head -n 20 "$1" | grep -oE 'CATTLE_CA_CHECKSUM=[^ ]*' | first_digest
}

rancher_agents() {
  units='' system_agent=''
  ! has_rancher || units=$(rancher_units_in_use)
  for unit in $units; do
    case $unit in *rancher*) system_agent=$unit ;; *) describe_supervised "$unit" ;; esac
  done
  describe_rancher "$system_agent"
  describe_pod cattle-cluster-agent 'cattle-system_cattle-*-agent-*' describe_cluster_agent
}

rancher_proxied_units() { rancher_units_in_use; }
rancher_kubeconfigs() { ! has_rancher || for folder in $(rancher_folders); do echo "$folder/agent/kubelet.kubeconfig"; done; }

rancher_has_api_proxy() { exists /var/lib/rancher; }

rancher_api_upstreams() {
  cat /var/lib/rancher/k3s/agent/etc/k3s-agent-load-balancer.json /var/lib/rancher/rke2/agent/etc/rke2-api-server-agent-load-balancer.json |
    grep -v ServerURL
}

rancher_has_log_files() { has_rancher; }

rancher_log_files() { # RKE2's kubelet, and its containerd and k3s's, write to files. One that is not being written says nothing of now
  for folder in $(rancher_folders); do
    for file in "$folder/agent/logs/kubelet.log" "$folder/agent/containerd/containerd.log"; do
      [ -f "$file" ] || continue
      printf '\n==> %s <==\n' "$file"
      required find -L "$file" -mmin -10 -exec tail -n 100 {} + | cut -c 1-2000 | mask
    done
  done
}
