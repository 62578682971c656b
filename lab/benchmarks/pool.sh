# shellcheck shell=bash
# Five machines in the lab's OpenStack, and the time from a pending pod to the cloud's request.

openstack() { in_lab "$PWD/lab/openstack" "$@"; }

pool() { # pool SIZE-AS-YAML
  echo "{apiVersion: joinctl.dev/v1alpha1, kind: Pool, metadata: {name: web}, spec: {$1,
    openstack: {cloud: lab, flavor: small, image: debian-13, network: private, securityGroups: [nodes]}}}" | joinctl pool apply -f - --yes
}

by_joinctl() { pool 'replicas: 5'; }

# curl, since the openstack command takes seconds to start. It is given its IDs and its user data.
by_script() { lab desk bash -ec "$(<lab/files/openstack/five-servers)" bash "$(lab folder)/user-data" "${ids[@]}"; }

clear_script() {
  openstack cli server delete --wait plain{1..5}
  lab desk kubectl delete node plain{1..5} >/dev/null
  for name in plain{1..5}; do lab desk kubectl delete pod -A --field-selector "spec.nodeName=$name" --force >/dev/null 2>&1; done
}

# With -v, watch logs each request as it sends it. The pod's time is taken before kubectl starts.
react() {
  local log start
  log=$(lab folder)/watch.log
  pool 'autoscale: {max: 1}' >/dev/null 2>&1
  lab desk timeout 25 "$JOINCTL_BIN" watch --pools --no-ssh -v 2>&1 | while read -r line; do echo "$EPOCHREALTIME $line"; done | as_root tee "$log" >/dev/null &
  sleep 8
  start=$EPOCHREALTIME
  lab desk kubectl run pending --image none --overrides '{"spec": {"nodeSelector": {"joinctl.dev/pool": "web"}}}' >/dev/null
  wait $! || true
  times['ports']+="$(awk -v start="$start" '/POST .*\/ports/ { printf "%.2f", $1 - start; exit }' "$log") "
  times['servers']+="$(awk -v start="$start" '/POST .*\/servers$/ { printf "%.2f", $1 - start; exit }' "$log") "
  lab desk kubectl delete pod pending --force >/dev/null 2>&1
  joinctl pool delete web --yes >/dev/null 2>&1
}

benchmark() {
  local round order name
  openstack up
  ids=("$(openstack cli flavor show small -f value -c id)" "$(openstack cli image show debian-13 -f value -c id)" "$(openstack cli network show private -f value -c id)")
  joinctl cloud-init --os debian-13 --base64 2>/dev/null | as_root tee "$(lab folder)/user-data" >/dev/null
  for round in $(seq "${1:-3}"); do
    order=(by_script by_joinctl)
    ((round % 2)) || order=(by_joinctl by_script)
    for name in "${order[@]}"; do
      measure "$name"
      if [[ $name == by_script ]]; then clear_script; else joinctl pool delete web --yes >/dev/null 2>&1; fi
    done
    react
  done
  row 'five servers, by a script' by_script
  row 'joinctl pool apply' by_joinctl
  figure 'joinctl / script' "$(median by_joinctl) / $(median by_script)" x
  row 'from a new pod to its port' ports
  row 'from a new pod to its server' servers
}
