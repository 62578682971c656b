#!/bin/sh
# The two ways to read sections. At first they are read in turn, which costs no process, and joinctl stops the script when it
# falls silent. Whatever is missing then is read side by side, which costs five processes for each, so that none waits for another.
# shellcheck disable=SC2034,SC2154 # the sections read $part, and script.rs sets the other variables

read -r script_began _ </proc/uptime
stretch_time_limit() { # the commands that have timeouts of their own need longer ones on a slow host
  read -r uptime _ </proc/uptime || return
  elapsed=$((${uptime%.*} - ${script_began%.*}))
  [ "$elapsed" -le "$time_limit" ] || time_limit=$elapsed
}

in_turn() {
  part=$1
  printf '\n@@joinctl %s\n' "$1"
  "read_$1" </dev/null 2>/dev/null 3>&1
  printf '\n@@joinctl-end\n'
}

# A stage of one pipeline: all stages work at once, and each prints after the one before it.
# The reader has the deadline, because a process stuck in the kernel cannot be killed.
side_by_side() {
  text=$( ({ part=$1; "read_$1"; printf '\n@@joinctl-end\n'; } </dev/null 2>/dev/null 3>&1 &) | timeout "$time_limit.5" head -c 4000000)
  cat
  printf '\n@@joinctl %s\n%s\n' "$1" "$text"
}

next_section() { part=$1 && printf '\n@@joinctl-end\n@@joinctl %s\n' "$1"; }

is_wanted() { case " $wanted_sections " in *" $1 "*) ;; *) return 1 ;; esac }

pipeline=:
want() {
  for section; do
    is_wanted "$section" || continue
    if [ "$pass" = in-turn ]; then
      stretch_time_limit
      in_turn "$section"
    else
      pipeline="$pipeline | side_by_side $section"
    fi
  done
}
want_first() { ! is_wanted "$1" || in_turn "$1"; }
want_if() { # want_if STATUS NAME...: with any status but 0, there is nothing to read
  if [ "$1" = 0 ]; then
    shift && want "$@"
    return
  fi
  shift
  for section; do
    ! is_wanted "$section" || printf '\n@@joinctl %s\n\n@@joinctl-end\n' "$section"
  done
}
finish_pass() { eval "$pipeline"; }
