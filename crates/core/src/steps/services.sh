#!/bin/sh
# Starts and stops systemd's services.

start_service() { # start_service NAME: now, and at each boot
  if ! state=$(systemctl is-enabled "$1"); then
    [ "$state" != masked ] || systemctl unmask "$1"
    systemctl -q enable "$1"
  fi
  systemctl -q is-active "$1" || restart_service "$1"
}

restart_service() {
  systemctl reset-failed "$1" 2>/dev/null || true
  systemctl restart "$1"
}

disable_service() { systemctl -q disable --now "$1" 2>/dev/null || true; } # disable_service NAME: and stop it

clear_failed_state() { systemctl reset-failed "$1" 2>/dev/null || true; }

skip_step_unless_active() { systemctl -q is-active "$1" || exit 0; }

# A service keeps running its old program after a package has replaced that.
note_service_state() { noted_state=$(systemctl is-active "$1" || true); }

restart_if_it_was_active() { [ "$noted_state" != active ] || restart_service "$1"; }

enable_kubelet() { # kubeadm starts it
  [ "$(systemctl is-enabled kubelet)" != masked ] || systemctl unmask kubelet
  systemctl -q --no-reload enable kubelet
}

stop_kubelet() { systemctl stop kubelet 2>/dev/null || true; }

restart_kubelet_if_waiting() { [ "$(systemctl is-active kubelet)" != activating ] || restart_service kubelet; }
