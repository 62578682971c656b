#!/bin/sh
# Holds a host for one run, and starts and awaits its steps.
# shellcheck disable=SC2154 # lock.sh sets $lock

take_lock() { lock_take "$1" "$2" || exit "$3"; } # take_lock RUN LAST STATUS-IF-BUSY

renew_lock() { lock_keep "$1" || { echo lost; exit; }; } # renew_lock RUN

mark_unfinished() { mkdir -p "${1%/*}" && touch "$1" && rm -f "$2"; } # mark_unfinished UNFINISHED-MARK REMOVED-MARK

remove_step_logs() { rm -f /run/joinctl/*.log; }

# The step inherits the locks on descriptors 7 and 9. Its script may hold a token, and so goes through a builtin and a pipe.
start_step() { # start_step NAME exclusive|abandonable SCRIPT
  out=/run/joinctl/$1
  rm -f "$out.status" "$out.running" "$out.log"
  exec 7>"$out.running" 9>>"$lock.steps"
  flock 7
  [ "$2" = abandonable ] || flock -s 9
  { printf '%s' "$3" | setsid sh; } >"$out.log" 2>&1 &
  exec 7>&- 9>&-
}

await_step() { # await_step NAME SECONDS
  out=/run/joinctl/$1
  if flock -w "$2" "$out.running" true; then echo "finished $(cat "$out.status")"; else echo running; fi
  tail -c 60000 "$out.log"
}
