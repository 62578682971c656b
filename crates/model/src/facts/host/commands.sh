#!/bin/sh
# How the sections run commands and take text apart. Starting a process is what costs most on a slow host, so a command
# costs one here, and these functions leave their results in variables: "$(...)" and each stage of a pipeline cost another.
# shellcheck disable=SC2034,SC2154 # the sections read the results, and script.rs sets the other variables

newline='
'
has() { command -v "$1" >/dev/null 2>&1; }
exists() { [ -e "$1" ]; }

# How an unquoted variable is split from here on. A function that changes it ends with by_word.
by_word() { unset IFS && set +f; }
split_at() { IFS=$1 && set -f; }
by_line() { split_at "$newline"; }

become() { # replaces the subshell with the command. Sections that are read in turn are timed by joinctl itself
  [ "$pass" = in-turn ] || set -- timeout -k 1 "$time_limit" "$@"
  exec "$@"
}

# Silence must never read as absence. So a command that hangs marks its section, and one that fails marks $part, which is
# the section's name unless less than the whole section depends on the command.
note_status() { # Rust's coreutils report a timeout as 125
  status=$1
  case $status in 124 | 125 | 137) echo @@joinctl-slow >&3 ;; *) return "$status" ;; esac
}
limited() {
  (become "$@")
  note_status $?
}
attempt() { # leaves the exit status in $status and standard error in $said
  { said=$(become "$@" 2>&1 >&4); } 4>&1
  note_status $?
}
capture() { # the same, and leaves the output in $out. A subshell returns one stream, so a command that fails runs twice
  out=$(become "$@")
  note_status $? && return
  said=$(become "$@" 2>&1 >/dev/null)
  return "$status"
}
unknown() { printf '@@joinctl-failed %s %s\n' "$1" "${2%%"$newline"*}" >&3; } # unknown PART REASON
failed() { unknown "$1" "$2 failed with status $status${said:+: $said}"; }    # failed PART PROGRAM: after an attempt
required() { attempt "$@" || failed "$part" "$1"; }
required_for() { # required_for PART COMMAND...
  lesser=$1 && shift
  attempt "$@" || failed "$lesser" "$1"
}

ask_systemd() { [ ! -d /run/systemd/system ] || required systemctl "$@"; }
capture_systemd() {
  out=
  [ ! -d /run/systemd/system ] || capture systemctl "$@" || failed "$part" systemctl
}
each_unit() { # each_unit FUNCTION PROPERTIES UNIT...: calls FUNCTION with each unit's name and properties
  unit_action=$1 && shift
  capture_systemd show -p "$@" && shift
  unit_blocks=$out$newline$newline
  for unit_name; do
    "$unit_action" "$unit_name" "${unit_blocks%%"$newline$newline"*}"
    unit_blocks=${unit_blocks#*"$newline$newline"}
  done
}

with_files() { # with_files FUNCTION FILE...: those that exist. A link to /dev/null counts, since that is how a drop-in is masked
  file_action=$1 && shift
  for file; do
    shift
    if [ -f "$file" ] || [ -c "$file" ]; then set -- "$@" "$file"; fi
  done
  [ $# = 0 ] || "$file_action" head -v -c 262144 -- "$@"
}
show() { with_files required "$@"; }
capture_exactly() { # a last, empty file keeps the final newlines of the one before it
  capture "$@" /dev/null || failed "$part" "$1"
  out=${out%"$newline==> /dev/null <=="}
}
capture_files() { # leaves in $out what show would print
  out=
  with_files capture_exactly "$@"
}

tokens='s/\b([a-z0-9]{6})\.[a-z0-9]{16}\b/\1.hidden/g; s/(certificate-?[kK]ey[=: ]+"?)[0-9a-f]{64}/\1hidden/g'
mask() { sed -E "$tokens"; }
mask_flags() { sed -E "s/(--[a-z-]*(token|key)[= ]+)[^ ]+/\\1hidden/g; $tokens"; }
may_hold_secret() { # true of all text that mask_flags would change
  four='[a-z0-9][a-z0-9][a-z0-9][a-z0-9]'
  # shellcheck disable=SC2254 # it is a pattern
  case $1 in *token* | *[kK]ey* | *.$four$four$four$four*) ;; *) return 1 ;; esac
}

process_names=unread
# shellcheck disable=SC3013,SC3067 # dash, bash and BusyBox all have -O and -ef
find_pids() { # find_pids 'NAME|NAME': leaves 20 at most in $pids. Not another user's, nor those of a cluster that runs in containers here
  [ "$process_names" != unread ] || process_names=$(exec grep -sHxE "kubeadm|$kubelet_programs" /proc/[0-9]*/comm)
  pids='' pid_count=0
  for entry in $process_names; do
    case "|$1|" in *"|${entry#*:}|"*) ;; *) continue ;; esac
    entry=${entry%/*}
    [ -O "$entry" ] || continue
    [ ! -e /proc/1/ns/net ] || [ "$entry/ns/net" -ef /proc/1/ns/net ] || continue
    pids="$pids ${entry#/proc/}" pid_count=$((pid_count + 1))
    [ "$pid_count" -lt 20 ] || break
  done
}
capture_arguments() { out=$(exec tr '\0' ' ' <"/proc/$1/cmdline"); }     # capture_arguments PID
capture_environment() { out=$(exec tr '\0' '\n' <"/proc/$1/environ"); } # capture_environment PID
