# shellcheck shell=bash disable=SC2154
# The control plane's start, and the end of the whole lab.

cluster() {
  add cp1 192.0.2.10
  prepare cp1
  on cp1 kubeadm init --config /dev/stdin <"$files/kubeadm.yaml" >"$live/init.log" 2>&1 || { tail "$live/init.log" >&2; return 1; }
  on cp1 cat /etc/kubernetes/admin.conf >"$live/home/.kube/config"
  adapt_coredns >/dev/null
  desk kubectl apply -f - <"$files/overlay.yaml" >/dev/null
  desk kubectl wait --for=condition=Ready node/cp1 --timeout=180s >/dev/null
  until_ok 60 desk kubectl get serviceaccount default
  desk kubectl -n kube-system rollout status deployment coredns --timeout=180s >/dev/null
}

adapt_coredns() {
  # This CoreDNS is older than the cache plugin's `disable`, which kubeadm's Corefile uses.
  desk kubectl -n kube-system get configmap coredns -o json | jq '.data.Corefile |= gsub(" *disable .*\n"; "")' | desk kubectl replace -f -
  # Every other node comes and goes.
  desk kubectl -n kube-system patch deployment coredns \
    -p '{"spec": {"replicas": 1, "template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": "cp1"}}}}}'
}

down() {
  local dir name
  for dir in "$live"/host/*; do
    [[ ! -d $dir ]] || remove "${dir##*/}"
  done
  for name in "${prefix}desk" "${prefix}router"; do
    [[ -e /run/netns/$name ]] || continue
    ip netns pids "$name" | xargs -r kill -KILL 2>/dev/null || true
    ip netns del "$name"
  done
  rm -rf --one-file-system "$live"
}
