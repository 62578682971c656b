#!/bin/sh
# Every inspection prints lines of KIND, NAME and KEY=VALUE, with tabs between. None changes the host.
# shellcheck disable=SC2034 # the other files use these

export LC_ALL=C
tab='	'
newline='
'

put() { printf '%s\t%s\t%s=%s\n' "$1" "$2" "$3" "$4"; } # put KIND NAME KEY VALUE

put_lines() { # put_lines KIND NAME KEY: each line of its input
  while IFS= read -r line || [ -n "$line" ]; do put "$1" "$2" "$3" "$line"; done
}

put_pairs() { # put_pairs KIND NAME: each KEY=VALUE line of its input
  while IFS= read -r line; do printf '%s\t%s\t%s\n' "$1" "$2" "$line"; done
}

# dash reads a byte at a time, and most files under /proc/sys answer only the first read.
put_sysctls() { # put_sysctls KIND NAME FILE...
  kind=$1 name=$2 && shift 2
  grep -sH '' "$@" | sed "s,^/proc/sys/,$kind$tab$name$tab,; s,:,=,"
}
