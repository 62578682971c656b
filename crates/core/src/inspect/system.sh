#!/bin/sh
# The kernel, the audit log, what changed, and the errors of this boot.
# shellcheck disable=SC2154 # records.sh sets the variables

inspect_system() {
  put_sysctls system sysctl /proc/sys/kernel/pid_max /proc/sys/kernel/threads-max /proc/sys/fs/file-nr /proc/sys/fs/mount-max \
    /proc/sys/user/max_*_namespaces /proc/sys/net/netfilter/nf_conntrack_count /proc/sys/net/netfilter/nf_conntrack_max
  read -r _ _ _ tasks _ </proc/loadavg && put system usage tasks "${tasks#*/}"
  put system usage mounts "$(wc -l </proc/1/mountinfo)"
  denial='avc: +denied|apparmor="DENIED"|type=FANOTIFY.*resp=2'
  complaint='Killed process|I/O error|table full, dropping|neighbou?r table overflow|-fs error|emounting filesystem read-only|blocked for more than'
  {
    tail -c 2000000 /var/log/audit/audit.log
    timeout 4 journalctl -q -b --since -15min -o short-unix --no-pager _TRANSPORT=audit + _TRANSPORT=kernel
  } | grep -aE "$denial|$complaint" | tail -n 80 | cut -c 1-600 | put_lines system kernel log
}

# By the time of the inode's change, which a new mode or owner moves too, and which a copy cannot set back.
inspect_changes() {
  {
    find /etc /usr/local/bin /usr/local/sbin /usr/bin /usr/sbin /opt/bin /opt/cni /usr/lib/cni /usr/libexec/cni \
      /usr/lib/systemd/system /run/systemd/system /run/systemd/system.control -xdev -ctime -7 ! -type l -printf '%C@ %y %p\n'
    find /var/lib/kubelet -maxdepth 1 -type f -ctime -7 ! -name '*_state' -printf '%C@ %y %p\n'
  } | sort -rn | head -n 120 | put_lines changes files entry
  if [ -r /var/log/dpkg.log ]; then
    tail -n 2000 /var/log/dpkg.log | grep -E '^[^ ]+ [^ ]+ (install|upgrade|remove) ' | tail -n 15 | while read -r day time action package _ new; do
      put changes packages entry "$(date -d "$day $time" +%s) $action ${package%:*} $new"
    done
  else
    timeout 4 rpm -qa --qf '%{INSTALLTIME} install %{NAME} %{VERSION}-%{RELEASE}\n' | sort -n | tail -n 15 | put_lines changes packages entry
  fi
}

inspect_boot() {
  systemctl list-units --no-legend --plain --state=failed,activating --type=service,mount | while read -r unit _ state _; do
    put boot "$unit" state "$state"
  done
  systemctl list-jobs --no-legend --plain | while read -r _ unit _ state; do put boot "$unit" job "$state"; done
  timeout 4 journalctl -q -b --since -15min -n 5000 -o with-unit --utc --no-pager |
    grep -aiE 'err|fail|fatal|panic|denied|refused|cannot|unable|could not|timed out|no such|not found' | tail -n 500 | cut -c 1-1500 |
    sed -nE "s/^([^ ]+ ){5}([^ []+)(\\[[0-9]+\\])?: /boot$tab\\2${tab}log=/p"
}
