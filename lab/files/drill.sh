# shellcheck shell=bash disable=SC2154
# What a fault's shell lines can call. They run on the desk, with the host's name in $N and its address in $IP.

node() { "$LAB" on "$N" env N="$N" IP="$IP" bash -ec "$1"; }
cp1() { "$LAB" on cp1 "$@"; }
router() { "$LAB" router "$@"; }
filter() { "$LAB" filter "$N" "$@"; }
unfilter() { "$LAB" unfilter "$N"; }
firewall() { node "echo 'table inet filter { chain $1 { type filter hook $1 priority 0; $2; }; }' | nft -f -"; }
sshd_config() { node "printf '$1\n' >/etc/ssh/sshd_config.d/00-test.conf; systemctl reset-failed ssh; systemctl restart ssh"; }
restart() { node "systemctl daemon-reload; systemctl reset-failed $*; systemctl restart $*"; }
kubelet_flags() { node "echo 'KUBELET_EXTRA_ARGS=$1' >/etc/default/kubelet" && restart kubelet; }
save() { node "cp -a $1 /root/saved"; }
restore() { node "cp -a --remove-destination /root/saved $1"; }
join_command() { cp1 kubeadm token create --ttl 10m --print-join-command "$@"; }

pod() { # pod [COMMAND...]: replaces the host's pod
  [ $# -gt 0 ] || set -- sleep 9999
  kubectl delete pod "$N" --force --ignore-not-found
  kubectl run "$N" --image registry.k8s.io/toolbox:1 --overrides "{\"spec\": {\"nodeName\": \"$N\"}}" -- "$@"
}
host_pod() { # a pod that needs a sandbox, and no pod network
  kubectl delete pod "$N" --force --ignore-not-found
  kubectl run "$N" --image registry.k8s.io/toolbox:1 --overrides "{\"spec\": {\"nodeName\": \"$N\", \"hostNetwork\": true}}" -- sleep 9999
}
renew_proxy() { # a restart of containerd restarts kube-proxy here, and a new pod has no restarts to its name
  kubectl delete pod -n kube-system -l k8s-app=kube-proxy --field-selector "spec.nodeName=$N"
}
running_pod() { pod "$@" && kubectl wait --for condition=Ready "pod/$N" --timeout 60s; }

at_boot() { # at_boot COMMAND: left running as user data would leave it, with its script and output where cloud-init keeps them
  node "mkdir -p /var/lib/cloud/instance/scripts
    printf '#!/bin/sh\n%s\n' '$1' >/var/lib/cloud/instance/scripts/runcmd
    systemd-run -q --collect -u first-boot -p StandardOutput=append:/var/log/cloud-init-output.log sh /var/lib/cloud/instance/scripts/runcmd"
}
forget_boot() {
  node 'systemctl stop first-boot kubelet 2>/dev/null || true
    rm -rf /var/lib/cloud /var/log/cloud-init-output.log /etc/kubernetes/*.conf /etc/kubernetes/pki /var/lib/kubelet/*'
}

listen() { node "systemd-run -q --collect -u listener python3 -m http.server $1; until ss -Hltn | grep -q ':$1 '; do sleep 0.1; done"; }

issue() { # issue SUBJECT OPENSSL-ARGUMENT...: a certificate from the cluster's CA, and its key, on standard output
  cp1 openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout /run/issued.key -subj "$1" \
    -CA /etc/kubernetes/pki/ca.crt -CAkey /etc/kubernetes/pki/ca.key -addext basicConstraints=CA:FALSE "${@:2}" 2>/dev/null
  cp1 cat /run/issued.key
}

impersonate() { # impersonate PORT: the host's own connections to that port go to a server with the certificate on standard input
  "$LAB" on "$N" tee /root/tls.pem >/dev/null
  node "systemd-run -q --collect -u listener openssl s_server -quiet -www -accept 9443 -cert /root/tls.pem
    until ss -Hltn | grep -q :9443; do sleep 0.1; done
    echo 'table ip divert { chain output { type nat hook output priority -100; tcp dport $1 redirect to 9443; }; }' | nft -f -"
}
stop_impersonating() { node 'systemctl stop listener; nft delete table ip divert'; }

inspector() { # inspector NAME: a certificate as a TLS-inspecting firewall makes one
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout "$T/key" -subj /O=Inspector -addext "subjectAltName=DNS:$1" 2>/dev/null
  cat "$T/key"
}

unit() { # unit NAME COMMAND: a service on the host, in place of an agent that cannot run here
  printf '#!/bin/bash\n%s\n' "$2" | "$LAB" on "$N" install /dev/stdin "/usr/local/bin/$1"
  printf '[Service]\nExecStart=/usr/local/bin/%s\nEnvironmentFile=-/etc/systemd/system/%%n.env\nRestart=always\nRestartSec=30\n[Install]\nWantedBy=multi-user.target\n' "$1" |
    "$LAB" on "$N" tee "/etc/systemd/system/$1.service" >/dev/null
  node "systemctl -q enable $1" && restart "$1"
}

controller() { # controller NAMESPACE NAME LOG [LABEL]: a Deployment on cp1, whose pod prints LOG and no more
  kubectl create namespace "$1" --dry-run=client -o json | kubectl apply -f -
  kubectl create deployment -n "$1" "$2" --image registry.k8s.io/toolbox:1 --dry-run=client -o json -- sh -c "echo '$3'; exec sleep 9999" |
    jq '.spec.template.spec += {nodeName: "cp1", hostNetwork: true, automountServiceAccountToken: false, terminationGracePeriodSeconds: 0}' | kubectl apply -f -
  kubectl label -n "$1" deployment "$2" --overwrite ${4:+"$4"} lab-controller=yes
  kubectl rollout status -n "$1" deployment "$2" --timeout 90s
}
scale() { kubectl scale -n "$1" deployment "$2" --replicas "$3" && kubectl rollout status -n "$1" deployment "$2" --timeout 90s; }
