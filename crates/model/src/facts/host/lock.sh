#!/bin/sh
# One run at a time changes a host. The lock holds no SSH session, since sshd may allow very few:
# it is a file that names the run and its sshd process (on a local host, joinctl), and that each step touches.

lock=/run/joinctl/lock

lock_state() { # prints "free" or "held", and the last run to take the lock
  read -r owner sshd 2>/dev/null <"$lock" || { echo free none; return; }
  # A step outlives a run that was killed, so that no package is left half installed.
  if ! flock -n "$lock.steps" true; then
    echo "held $owner"
  # The sshd of a connection that was cut can linger for hours.
  elif [ -d "/proc/${sshd:-gone}" ] && [ $(($(date +%s) - $(stat -c %Y "$lock"))) -lt 30 ]; then
    echo "held $owner"
  else
    echo "free $owner"
  fi
}

connection_pid() {
  pid=$$
  while [ "$pid" -gt 1 ]; do
    case $(cat "/proc/$pid/comm") in sshd* | dropbear | *joinctl) break ;; esac
    pid=$(sed -n 's/^PPid:\s*//p' "/proc/$pid/status")
  done
  echo "$pid"
}

lock_take() { # lock_take RUN LAST: fails when any run has held the lock since LAST, whose result the plan was made from
  install -d -m 700 /run/joinctl
  : >>"$lock.steps"
  {
    flock -w 5 8 && [ "$(lock_state)" = "free $2" ] && echo "$1 $(connection_pid)" >"$lock"
  } 8>"$lock.gate"
}

lock_keep() { # lock_keep RUN
  read -r owner _ 2>/dev/null <"$lock" && [ "$owner" = "$1" ] && touch "$lock"
}

lock_release() { lock_keep "$1" && echo "$1" >"$lock"; }
