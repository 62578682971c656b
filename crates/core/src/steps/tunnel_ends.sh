#!/bin/sh
# The two ends of a tunnel.

add_system_user() { # add_system_user NAME SHELL
  id "$1" >/dev/null 2>&1 || useradd --system --user-group --home-dir / --no-create-home --shell "$2" --password '*' "$1"
}

make_key_once() { [ -s "$1" ] || ssh-keygen -q -t ed25519 -N '' -C "$2" -f "$1"; } # make_key_once FILE COMMENT

remove_user_after_last_tunnel() { # remove_user_after_last_tunnel NAME
  ls -d /etc/joinctl/tunnel-* >/dev/null 2>&1 || ! id "$1" >/dev/null 2>&1 || userdel "$1"
}

change_rich_rule() { # change_rich_rule add|remove INTERFACE RULE: in firewalld, now and at boot
  zone=$(firewall-cmd --get-zone-of-interface="$2" 2>/dev/null) || zone=
  firewall-cmd -q --zone="$zone" "--$1-rich-rule=$3"
  firewall-cmd -q --permanent --zone="$zone" "--$1-rich-rule=$3"
}

reload_sshd() { # where sshd is started for each connection, there is nothing to reload
  for unit in ssh sshd; do
    if systemctl -q is-active $unit; then systemctl reload $unit; return; fi
  done
}

# sshd is reloaded only if its config is valid, is the same for everyone else, and holds the account to its one port.
configure_sshd() { # configure_sshd ACCOUNT SETTINGS-FILE MATCH-BLOCK LINE-THAT-MUST-APPLY
  account=$1 settings=$2
  before=$(sshd -T)
  old=$(cat "$settings" 2>/dev/null || true)
  put "$settings" "$3"
  if ! after=$(sshd -T) || [ "$after" != "$before" ] || ! sshd -T -C "user=$account,host=localhost,addr=127.0.0.1" | grep -qxF "$4"; then
    if [ -n "$old" ]; then put "$settings" "$old"; else rm -f "$settings"; fi
    echo "sshd does not apply the settings in $settings, so it was not reloaded. The sshd config must Include that folder before any Match block."
    return 1
  fi
  reload_sshd
}

remove_proxy_account() { # remove_proxy_account ACCOUNT SETTINGS-FILE FOLDER
  account=$1 settings=$2 folder=$3
  [ ! -e "$folder/firewall-undo" ] || sh "$folder/firewall-undo" || true
  rm -rf "$folder" "/var/lib/joinctl/backup$folder"
  remove_if_empty /etc/joinctl
  if id "$account" >/dev/null 2>&1; then
    find /proc -maxdepth 2 -name task -user "$account" 2>/dev/null | cut -d/ -f3 | xargs -r kill 2>/dev/null || true
    userdel --force "$account"
  fi
  [ -e "$settings" ] || return 0
  rm "$settings"
  sshd -t && reload_sshd
}
