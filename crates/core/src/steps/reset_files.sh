#!/bin/sh
# Finds what `kubeadm reset` would delete and Kubernetes did not make.
# The caller sets $own_files to the certificates, keys and manifests that Kubernetes did make, one a line.
# shellcheck disable=SC2154

is_kubernetes_file() {
  case $1 in
    /var/lib/kubelet/pki/kubelet-client-*.pem | /var/lib/kubelet/pki/kubelet-server-*.pem) return 0 ;;
    # The kubelet signs this pair itself. One that something else signed is the operator's.
    /var/lib/kubelet/pki/kubelet.crt | /var/lib/kubelet/pki/kubelet.key)
      ! grep -qsE 'tlsCertFile|tls-cert-file' /var/lib/kubelet/config.yaml /var/lib/kubelet/kubeadm-flags.env \
        /etc/default/kubelet /etc/sysconfig/kubelet
      return
      ;;
    /var/lib/kubelet/*)
      case ${1#/var/lib/kubelet/} in
        pods | plugins | plugins_registry | pod-resources | device-plugins | checkpoints | image_manager | lost+found | \
          config.yaml | instance-config.yaml | kubeadm-flags.env | cpu_manager_state | memory_manager_state | \
          dra_manager_state | allocated_pods_state | actuated_pods_state | pod_status_manager_state) return 0 ;;
      esac
      # kubeadm unmounts these, and deletes nothing in them.
      mountpoint -q "$1"
      return
      ;;
    /etc/kubernetes/manifests/.kubelet-keep) return 0 ;;
  esac
  printf '%s\n' "$own_files" | grep -qxF -- "$1"
}

each_entry() { # each_entry ROOT COMMAND: runs COMMAND on each entry that ROOT has in the folders that a reset empties
  for folder in /etc/kubernetes/manifests /etc/kubernetes/pki /etc/kubernetes/pki/etcd /var/lib/kubelet /var/lib/kubelet/pki; do
    for entry in "$1$folder"/* "$1$folder"/.[!.]* "$1$folder"/..?*; do
      [ -e "$entry" ] || [ -L "$entry" ] || continue
      entry=${entry#"$1"}
      case $entry in /etc/kubernetes/pki/etcd | /var/lib/kubelet/pki) continue ;; esac
      "$2" "$entry"
    done
  done
}

print_if_foreign() { is_kubernetes_file "$1" || printf '%s\n' "$1"; }
