#!/bin/sh
# All that a tunnel's key can run. sshd probes a silent client only when it is idle, which it never is while nodes keep
# dialling, so a half-open connection would hold the port for minutes. The account can end no process but its own.
# It is sshd's ForceCommand, so it has to stay one line.
# shellcheck disable=SC2013 # paths in /proc have no spaces

for pid in $(grep -ls '^sshd' /proc/[0-9]*/comm | cut -d/ -f3); do [ "$pid" = "$PPID" ] || kill "$pid" 2>/dev/null; done; true
