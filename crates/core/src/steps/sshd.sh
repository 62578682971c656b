#!/bin/sh
# shellcheck disable=SC2154 # the plan sets $account, $folder and $settings

reload_sshd() { # where sshd is started for each connection, there is nothing to reload
  for unit in ssh sshd; do
    if systemctl -q is-active $unit; then systemctl reload $unit; return; fi
  done
}

# sshd is reloaded only if its config is valid, is the same for everyone else, and holds the account to its one port.
admit() { # admit MATCH-BLOCK LINE-THAT-MUST-APPLY
  before=$(sshd -T)
  old=$(cat "$settings" 2>/dev/null || true)
  put "$settings" "$1"
  if ! after=$(sshd -T) || [ "$after" != "$before" ] || ! sshd -T -C "user=$account,host=localhost,addr=127.0.0.1" | grep -qxF "$2"; then
    if [ -n "$old" ]; then put "$settings" "$old"; else rm -f "$settings"; fi
    echo "sshd does not take the settings in $settings, so it was not reloaded. Its config has to Include that folder ahead of any Match."
    return 1
  fi
  reload_sshd
}

dismiss() {
  [ ! -e "$folder/firewall-undo" ] || sh "$folder/firewall-undo" || true
  rm -rf "$folder" "/var/lib/joinctl/backup$folder"
  rmdir /etc/joinctl 2>/dev/null || true
  if id "$account" >/dev/null 2>&1; then
    find /proc -maxdepth 2 -name task -user "$account" 2>/dev/null | cut -d/ -f3 | xargs -r kill 2>/dev/null || true
    userdel --force "$account"
  fi
  [ -e "$settings" ] || return 0
  rm "$settings"
  sshd -t && reload_sshd
}
