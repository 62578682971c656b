#!/bin/sh
# Paths and programs. A name may come from an Event, which any pod's owner can word, so no content is printed.
# shellcheck disable=SC2154 # records.sh sets the variables

inspect_paths() { # inspect_paths PATH...: each path, or else the nearest folder above it that exists
  for path; do
    shift
    found=$path
    while [ ! -e "$found" ] && [ ! -L "$found" ]; do found=${found%/*} && found=${found:-/}; done
    put path "$path" nearest "$found"
    if [ -e "$found" ]; then
      check_access "$found"
      set -- "$@" "$found"
    else
      put file "$found" dangling "$(readlink "$found")"
    fi
  done
  [ $# != 0 ] || return 0
  head="file$tab%n$tab"
  stat -L -c "${head}type=%F$newline${head}mode=%a$newline${head}size=%s$newline${head}changed=%Z$newline${head}mount_point=%m" -- "$@"
  stat -f -c "${head}space=%S %b %f %c %d" -- "$@"
}

# For root, these tests fail only on a read-only or noexec mount, an immutable file, or one with no execute bit.
check_access() {
  if [ -x "$1" ]; then put file "$1" executable yes; else put file "$1" executable no; fi
  if [ -w "$1" ]; then put file "$1" writable yes; else put file "$1" writable no; fi
  if [ -n "${in_detail:-}" ] || { [ -d "$1" ] && [ ! -w "$1" ]; } || [ ! -x "$1" ]; then
    findmnt -n -r -o TARGET,FSTYPE,VFS-OPTIONS -T "$1" | put_lines file "$1" mount
    attributes=$(lsattr -d -- "$1") && put file "$1" attributes "${attributes%% *}"
  fi
}

inspect_formats() { # inspect_formats FILE...: what their first bytes show them to be
  for file; do
    [ -f "$file" ] || continue
    case $file in /proc/* | /sys/* | /dev/*) continue ;; esac
    case $(od -An -v -tx1 -w20 -N20 -- "$file") in
      ' 7f 45 4c 46 '*' 3e 00') format=x86_64 ;;
      ' 7f 45 4c 46 '*' b7 00') format=aarch64 ;;
      ' 7f 45 4c 46 '*) format=elf ;;
      ' 23 21 '*) format=script ;;
      *' ed da 0c ed') format=bolt ;;
      '') continue ;;
      *) format=other ;;
    esac
    put file "$file" format "$format"
  done
}

use_runtime_path() { # use_runtime_path PID: containerd also looks beside its own program
  search=$(grep -asz '^PATH=' "/proc/$1/environ") || search=$PATH
  search=${search#PATH=}
  ! own=$(readlink "/proc/$1/exe") || search=$search:${own%/*}
}

find_program() { # find_program NAME: sets $program, to a file that cannot run only if there is no other
  program=
  case $1 in /*) [ ! -e "$1" ] || program=$1 ;; *) search_path "$1" ;; esac
  put program "$1" found "$program"
  [ -n "$program" ]
}

search_path() {
  rest=$search:
  while [ -n "$rest" ]; do
    candidate=${rest%%:*}/$1 rest=${rest#*:}
    if [ -f "$candidate" ] && [ -x "$candidate" ]; then program=$candidate && return; fi
    if [ -z "$program" ] && { [ -e "$candidate" ] || [ -L "$candidate" ]; }; then program=$candidate; fi
  done
}

try_program() { # try_program NAME FLAG: only for a program that the runtime itself runs as root
  find_program "$1" || return 0
  said=$(timeout -k 1 3 "$program" "$2" 2>&1 </dev/null)
  status=$?
  put program "$1" status "$status"
  [ "$status" != 0 ] || return 0
  put program "$1" log "${said%%"$newline"*}"
  inspect_paths "$program"
  inspect_formats "$program"
}

inspect_programs() { # inspect_programs NAME...
  for name; do
    find_program "$name" || continue
    inspect_paths "$program"
    inspect_formats "$program"
    # ldd may run the loader that a file names, so it gets only what root has installed.
    case $program in /usr/* | /bin/* | /sbin/* | /opt/*) ;; *) continue ;; esac
    [ -n "$(find -L "$program" -maxdepth 0 -type f -user root ! -perm /022)" ] || continue
    timeout 2 ldd "$program" 2>&1 | grep 'not found' | put_lines program "$name" library
    sed -n '1s/^#! *\(\/[^[:space:]]*\).*/\1/p; q' "$program" | while read -r interpreter; do
      [ -x "$interpreter" ] || put program "$name" interpreter "$interpreter"
    done
  done
}

inspect_leases() { # host-local keeps one file for each address that it has handed out
  for folder in /var/lib/cni/networks/*; do
    for lease in "$folder"/*.*.*.*; do
      [ ! -f "$lease" ] || put leases "$folder" address "${lease##*/}"
    done
  done
}

# systemd gives a sandboxed unit a namespace that receives the host's mounts, and passes none of its own on.
# shellcheck disable=SC3013 # dash, bash and BusyBox all have -ef
inspect_mount_namespace() { # inspect_mount_namespace KUBELET-PID RUNTIME-PID
  [ ! "/proc/$1/ns/mnt" -ef "/proc/$2/ns/mnt" ] && [ ! "/proc/$1/ns/mnt" -ef /proc/1/ns/mnt ] || return 0
  [ ! "/proc/$1/root/" -ef / ] || ! grep -qE '^([^ ]+ ){4}/ .* master:' "/proc/$1/mountinfo" || put process kubelet mounts private
}
