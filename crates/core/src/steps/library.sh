#!/bin/sh
# What the steps are written in. $wait_seconds bounds the wait for a package lock.

umask 022
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
only_ipv4=false
scratch=/run/joinctl

backup() { # backup FILE
  [ -e "$1" ] || return 0
  install -d -m 700 /var/lib/joinctl/backup
  mkdir -p "/var/lib/joinctl/backup${1%/*}"
  cp -pL --backup=numbered "$1" "/var/lib/joinctl/backup$1"
}

replace() { # replace FILE: with standard input, all at once, keeping the old file's owner and mode
  file=$(readlink -m "$1")
  backup "$1" || return
  if ! { mkdir -p "${file%/*}" && { [ ! -e "$file" ] || cp -a "$file" "$file.joinctl"; } && cat >"$file.joinctl"; }; then
    rm -f "$file.joinctl"
    echo "cannot write $1, which is as it was"
    return 1
  fi
  # A file that is a mount point cannot be replaced.
  mv "$file.joinctl" "$file" 2>/dev/null || { cat "$file.joinctl" >"$file" && rm "$file.joinctl"; }
}

put() { # put FILE TEXT
  [ ! -f "$1" ] || [ "$(cat "$1")" != "$2" ] || return 0
  printf '%s\n' "$2" | replace "$1"
}

put_new() { # put_new FILE TEXT: never over other content
  if [ -s "$1" ] && [ "$(cat "$1")" != "$2" ]; then
    echo "$1 has settings that joinctl has not read, so it was left as it is. joinctl add merges them."
    return 1
  fi
  put "$1" "$2"
}

# Each change starts with a line of the old file. `7 -TEXT` deletes line 7, `7 +TEXT` adds a line before it, and `7 =9` moves
# line 9 there. `7:20 -TEXT` and `7:20 +TEXT` delete and add text within line 7, at column 20.
edit() { # edit FILE OLD-SHA256 NEW-SHA256 CHANGES
  case $(sha256sum <"$1") in
    "$3"*) return 0 ;;
    "$2"*) ;;
    *) echo "$1 was left as it is: it has changed since it was read, or is over 256 KiB, or is not UTF-8" && return 1 ;;
  esac
  printf '%s\n' "$4" | LC_ALL=C awk '
    NR == FNR {
      split($1, at, ":"); n = at[1]; i = ++changes[n]
      column[n, i] = at[2] + 0; sign[n, i] = substr($0, length($1) + 2, 1); text[n, i] = substr($0, length($1) + 3)
      next
    }
    { old[++lines] = $0 }
    END {
      for (n = 1; n <= lines + 1; n++) {
        kept = n <= lines; start = ""; from = 1
        for (i = 1; i <= changes[n]; i++) {
          if (column[n, i] > from) { start = start substr(old[n], from, column[n, i] - from); from = column[n, i] }
          if (column[n, i] && sign[n, i] == "+") start = start text[n, i]
          else if (column[n, i]) from += length(text[n, i])
          else if (sign[n, i] == "-") kept = 0
          else print (sign[n, i] == "+" ? text[n, i] : old[text[n, i]])
        }
        if (kept) print start substr(old[n], from)
      }
    }' - "$1" >"$scratch/edited"
  case $(sha256sum <"$scratch/edited") in
    "$3"*) replace "$1" <"$scratch/edited" && rm "$scratch/edited" ;;
    *) rm "$scratch/edited" && echo "$1 was left as it is: the edit did not give what was planned" && return 1 ;;
  esac
}

# Waits out locks, and tries again over IPv4: some repositories refuse a provider's IPv6 addresses.
patiently() { # patiently COMMAND...
  give_up=$(($(date +%s) + ${wait_seconds:-180}))
  said=$(mktemp -p /run)
  while :; do
    { "$@" && echo 0 >"$said.status" || echo $? >"$said.status"; } 2>&1 | tee "$said"
    if grep -qE 'Could not get lock|Unable to lock|lock was locked|lock is locked' "$said" && [ "$(date +%s)" -lt "$give_up" ]; then
      sleep 1
    elif ! $only_ipv4 && grep -qE 'Failed to fetch|Curl error|Status code: [45]' "$said"; then
      echo "Trying again over IPv4"
      only_ipv4=true
    else
      status=$(cat "$said.status")
      last_said=$(cat "$said")
      rm -f "$said" "$said.status"
      return "$status"
    fi
  done
}

apt_tool() { # apt_tool PROGRAM ARGUMENT...
  [ -z "${supply:-}" ] || { supplied_apt "$@"; return; }
  program=$1
  shift
  if $only_ipv4; then set -- -o Acquire::ForceIPv4=true "$@"; fi
  "$program" -o Acquire::Retries=1 -o Acquire::http::Timeout=20 "$@"
}

apt_download() { # apt_download URL FILE
  rm -f "$2"
  [ -z "${supply:-}" ] || set -- "$(echo "$1" | through_supply)" "$2"
  apt_tool /usr/lib/apt/apt-helper -q -o APT::Sandbox::User=root download-file "$1" "$2"
}

apt_update() { # apt_update URL...: a broken source that is none of these must not stop the join
  patiently apt_tool apt-get -q update || true
  for url; do
    ! printf '%s\n' "$last_said" | grep -E '^(E:|Err:|W: Failed to fetch)' | grep -qF "$(echo "${url#*://}" | sed 's,/$,,')" || return 1
  done
}

apt_install() { # apt_install PACKAGE...
  [ -z "$(ls /var/lib/dpkg/updates)" ] || patiently dpkg --force-confold --configure -a
  patiently apt_tool apt-get -q -y --no-install-recommends --allow-downgrades --allow-change-held-packages \
    -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-confold install "$@"
}

apt_hold() { printf '%s hold\n' "$@" | dpkg --set-selections; }

dnf_tool() {
  if $only_ipv4; then set -- --setopt=ip_resolve=4 "$@"; fi
  set -- -y --setopt=install_weak_deps=False "$@"
  if [ -n "${supply:-}" ]; then supplied_dnf "$@"; else dnf "$@"; fi
}

dnf_install() { patiently dnf_tool install "$@"; }

set_dnf_proxy() { # set_dnf_proxy URL: in [main] alone, since a repository's section may have its own
  put /etc/dnf/dnf.conf "$(
    { grep -q '^\[main\]' /etc/dnf/dnf.conf || echo '[main]'; cat /etc/dnf/dnf.conf; } | url=$1 awk '
      /^\[/ { in_main = /^\[main\]/ }
      !(in_main && /^proxy *=/) { print }
      /^\[main\]/ { print "proxy=" ENVIRON["url"] }'
  )"
}

# Some Enterprise Linux images leave modules out. Unversioned, the package may be for a newer kernel.
install_module() { # install_module NAME
  dnf_install "kernel-modules-extra-$(uname -r)" && modprobe "$1"
}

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
