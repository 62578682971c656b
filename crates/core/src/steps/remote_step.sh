#!/bin/sh
# Runs in the detached shell that remote.sh starts.

# What a step leaves running in the background must not hold its locks.
run_step() { # run_step NAME FUNCTION
  (
    set -e
    "$2"
  ) </dev/null 7>&- 9>&-
  echo $? >"/run/joinctl/$1.status"
}
