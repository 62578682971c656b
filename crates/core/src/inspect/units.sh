#!/bin/sh
# systemd's units, their control groups and their processes.
# shellcheck disable=SC2154 # records.sh sets the variables

inspect_unit() {
  unit=$1 group='' pid=0 files='' needs=''
  properties=$(systemctl show -p LoadState,ActiveState,SubState,Result,ExecMainCode,ExecMainStatus,MainPID,NRestarts \
    -p ConditionResult,AssertResult,ControlGroup,FragmentPath,DropInPaths,Requires,Requisite,BindsTo,MemoryMax,MemoryLimit -- "$unit")
  while IFS='=' read -r key value; do
    put unit "$unit" "$key" "$value"
    case $key in
      ControlGroup) group=$value ;;
      MainPID) pid=$value ;;
      FragmentPath | DropInPaths) files="$files $value" ;;
      Requires | Requisite | BindsTo) needs="$needs $value" ;;
    esac
  done <<END
$properties
END
  # shellcheck disable=SC2086 # lists
  {
    list_directives $files | put_lines unit "$unit" directive
    inspect_dependencies $needs
  }
  systemctl show -p ExecCondition,ExecStartPre,ExecStart,ExecStartPost -- "$unit" |
    sed -nE 's/^(Exec[A-Za-z]+)=\{ path=([^ ]+) .* ignore_errors=([a-z]+) .* pid=([0-9]+) ; code=([^ ]+) ; status=([^ ]+) \}$/\1 \2 \3 \4 \5 \6/p' |
    put_lines unit "$unit" command
  systemctl list-jobs --no-legend --plain | put_lines unit "$unit" job
  timeout 3 journalctl -q -b -n 12 -o cat --no-pager _PID=1 "UNIT=$unit" | cut -c 1-300 | put_lines unit "$unit" log
  [ -z "$group" ] || inspect_groups "$group"
  [ "$pid" = 0 ] || inspect_process "$pid"
}

# A command keeps its program and loses its arguments, and a variable keeps only its name.
list_directives() { # list_directives FILE...: prints FILE:KEY=VALUE
  [ $# != 0 ] || return 0
  kept='Exec|Environment|Tasks|Memory|CPU|Allowed|Limit|Protect|Private|Restrict|ReadOnly|ReadWrite|Inaccessible|Bind'
  kept="$kept|Temporary|NoExec|NoNew|Capability|SystemCall|Device|IPAddress|Network|Mount|Root|Working|User|Group|Dynamic"
  kept="$kept|RuntimeMax|Watchdog|Timeout|Kill|Delegate|Slice|Type|Restart|Condition|Assert|Requi|After|Conflicts|PartOf"
  kept="$kept|UMask|IORead|IOWrite|AppArmor|SELinux|SocketBind|Lock"
  grep -sHE "^[[:space:]]*($kept)[A-Za-z]*[[:space:]]*=" "$@" | sed -E -e 's/:[[:space:]]*([A-Za-z]+)[[:space:]]*=[[:space:]]*/:\1=/' \
    -e 's/^([^:]*:Exec[A-Za-z]*=[^[:space:]]*).*/\1/' -e "s/^([^:]*:Environment=)[\"']?([A-Za-z0-9_]*).*/\\1\\2/"
}

inspect_dependencies() { # inspect_dependencies UNIT...: those that are not active
  for needed; do
    case $needed in \"* | -.* | *.slice | sysinit.target) continue ;; esac
    state=$(systemctl is-active -- "$needed") ||
      put unit "$unit" dependency "$needed $state $(systemctl show -p LoadState --value -- "$needed")"
  done
}

# The files are read, and not systemd's properties, because anyone may have written to them.
inspect_groups() { # inspect_groups PATH...: and the groups above each, in cgroup v2 and v1
  for path; do
    while [ -n "${path%/}" ]; do
      for file in pids.current pids.max memory.current memory.max memory.high cgroup.freeze cpu.max; do
        put_group_file "$path" "/sys/fs/cgroup$path/$file"
      done
      for file in pids/pids.current pids/pids.max memory/memory.usage_in_bytes memory/memory.limit_in_bytes \
        freezer/freezer.state cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us; do
        put_group_file "$path" "/sys/fs/cgroup/${file%/*}$path/${file#*/}"
      done
      path=${path%/*}
    done
  done
}

put_group_file() { [ ! -r "$2" ] || { read -r value <"$2" && put group "$1" "${2##*/}" "$value"; }; }

inspect_process() { # the unit's main process, and those that it has started and still waits for
  sed -n 's/^State:[[:space:]]*//p; s/^TracerPid:[[:space:]]*\([1-9]\)/traced by \1/p' "/proc/$1/status" | put_lines unit "$unit" state
  sed -nE 's/^Max (open files|file size|address space) +([0-9]+) .*/\1=\2/p' "/proc/$1/limits" | put_pairs unit "$unit"
  main=$1
  set -- "/proc/$main/fd"/*
  put unit "$unit" descriptors "$#"
  ps -e -o pid=,ppid=,etimes=,stat=,comm=,cgroup:250= | while read -r pid parent age state name groups; do
    case "$groups," in *"/$unit,"* | *"/$unit;"*) put unit "$unit" process "$pid $parent $age $state $name" ;; esac
  done
}
