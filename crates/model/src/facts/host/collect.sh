#!/bin/sh
# Everything that joinctl reads from a host, in one round trip. It writes nothing, and prints no key or token.
# $scope is "host", "platforms" for that and platforms.sh, or "peer" for the network, the firewall and etcd alone.
# $time_limit is the seconds that each section gets. script.rs sets these, and the lists of paths and units.
# shellcheck disable=SC2317,SC2329,SC2154 # the sections are called by name, and the caller sets the variables

newline='
'
has() { command -v "$1" >/dev/null 2>&1; }

# Silence must never read as absence. So a command that hangs marks its section, and one that fails marks $part, which is
# the section's name unless less than the whole section depends on the command. Standard error is never parsed.
limited() { # Rust's coreutils report a timeout as 125
  timeout -k 1 "$time_limit" "$@"
  case $? in 124 | 125 | 137) echo @@joinctl-slow >&3 ;; esac
}
attempt() { # the same, and leaves the exit status in $status and standard error in $said
  { said=$(timeout -k 1 "$time_limit" "$@" 2>&1 >&4); } 4>&1
  status=$?
  case $status in 124 | 125 | 137) echo @@joinctl-slow >&3 ;; *) return "$status" ;; esac
}
unknown() { printf '@@joinctl-failed %s %s\n' "$1" "${2%%"$newline"*}" >&3; } # unknown PART REASON
failed() { unknown "$1" "$2 failed with status $status${said:+: $said}"; }    # failed PART PROGRAM: after an attempt
required() { attempt "$@" || failed "$part" "$1"; }
required_for() { # required_for PART COMMAND...
  lesser=$1 && shift
  attempt "$@" || failed "$lesser" "$1"
}
ask_systemd() { [ ! -d /run/systemd/system ] || required systemctl "$@"; }

show() { # show FILE...: those that exist. A link to /dev/null counts, since that is how a drop-in is masked
  for file; do
    shift
    if [ -f "$file" ] || [ -c "$file" ]; then set -- "$@" "$file"; fi
  done
  [ $# = 0 ] || required head -v -c 262144 -- "$@"
}
mask() { sed -E 's/\b([a-z0-9]{6})\.[a-z0-9]{16}\b/\1.hidden/g; s/(certificate-?[kK]ey[=: ]+"?)[0-9a-f]{64}/\1hidden/g'; }
pids() { grep -lxE "$1" /proc/[0-9]*/comm 2>/dev/null | cut -d/ -f3 | head -n 20; }
# shellcheck disable=SC3013,SC3067 # dash, bash and BusyBox all have -O and -ef
host_pids() { # not another user's, nor those of a cluster that runs in containers here
  for pid in $(pids "$1"); do
    [ -O "/proc/$pid" ] || continue
    if [ ! -e /proc/1/ns/net ] || [ "/proc/$pid/ns/net" -ef /proc/1/ns/net ]; then echo "$pid"; fi
  done
}
arguments() { tr '\0' ' ' <"/proc/$1/cmdline"; }

# A stage of one pipeline: all stages work at once, and each prints after the one before it.
# The reader has the deadline, because a process stuck in the kernel cannot be killed.
section() {
  text=$( ({ part=$1; "read_$1"; printf '\n@@joinctl-end\n'; } </dev/null 2>/dev/null 3>&1 &) | timeout "$time_limit.5" head -c 4000000)
  cat
  printf '\n@@joinctl %s\n%s\n' "$1" "$text"
}

next_section() { part=$1 && printf '\n@@joinctl-end\n@@joinctl %s\n' "$1"; }

describe_peer() { # which machine it is, and its name servers. None of its files is taken
  echo scope=peer
  for pair in machine_id=/etc/machine-id product_uuid=/sys/class/dmi/id/product_uuid boot_id=/proc/sys/kernel/random/boot_id; do
    value=
    read -r value <"${pair#*=}"
    echo "${pair%=*}=$value"
  done
  for file in /etc/resolv.conf /run/systemd/resolve/resolv.conf; do
    [ -r "$file" ] || continue
    servers=
    while read -r key value _ || [ -n "$key" ]; do [ "$key" != nameserver ] || servers="$servers $value"; done <"$file"
    echo "name_servers:$file=$servers"
  done
}

read_basics() {
  [ "$scope" != peer ] || describe_peer
  date +now=%s
  echo "uid=$(id -u)"
  uname -rm | { read -r kernel arch && printf '%s\n' "arch=$arch" "kernel=$kernel"; }
  echo "hostname=$(uname -n)"
  echo "cores=$(nproc)"
  stat -f -c cgroup_fs=%T /sys/fs/cgroup
  # The latest of these mounts hides the others.
  echo "noexec_cni=$(sed -En 's,^\S+ (/|/opt|/opt/cni|/opt/cni/bin) \S+ (\S+).*,\1 \2,p' /proc/mounts | tail -n 1 | grep noexec | cut -d' ' -f1)"
  echo "resolv_conf_link=$(readlink /etc/resolv.conf)"
  for tool in apt-get conntrack containerd cp ctr dnf firewall-cmd iptables kubeadm kubelet losetup modprobe mount nft runc ssh systemctl ufw; do
    printf 'tool_%s=' "$tool"
    command -v "$tool" || echo
  done
}

read_files() {
  part=config_files
  set --
  for file in $wanted_files_if_readable; do [ ! -r "$file" ] || set -- "$@" "$file"; done
  # shellcheck disable=SC2086 # a list of patterns
  show "$@" $wanted_files
}

read_paths() {
  # shellcheck disable=SC2046,SC2086 # a list of folders
  set -- $wanted_program_folders $(grep -hsE '^\s*bin_dirs? *=' /etc/containerd/config.toml | grep -oE '/[^"'"'"' ]*')
  for folder; do
    for plugin in "$folder"/*; do [ -x "$plugin" ] && echo "$plugin"; done
  done
  for path in $wanted_paths; do
    [ ! -e "$path" ] || printf '%s\n' "$path"
  done
}

describe_join() { # describe_join SOURCE TEXT: what a join was told, with a digest in place of its token
  case $2 in *kubeadm*join* | *JoinConfiguration* | *kind:\ Config* | *clusters:*certificate-authority*) ;; *) return ;; esac
  echo "source: $1"
  token=$(printf '%s\n' "$2" | grep -oE '\b[a-z0-9]{6}\.[a-z0-9]{16}\b' | head -n 1)
  [ -n "$token" ] && echo "digest: ${token%.*} $(printf %s "$token" | sha256sum | cut -c 1-16)"
  printf '%s\n' "$2" | grep -oE 'kubeadm +join .*|apiServerEndpoint: .*|sha256:[0-9a-fA-F]+|\bserver: .*|certificate-authority-data: .*' |
    sed -E 's/(--[a-z-]*(token|key)[= ]+)[^ ]+/\1hidden/g' | mask
}

describe_join_file() { [ -f "$1" ] && describe_join "$1" "$(head -c 65536 "$1" | sed -e ':a' -e '/\\$/{N; s/\\\n//; ba}')"; }

read_join() {
  for pid in $(host_pids kubeadm); do
    command=$(arguments "$pid")
    config=$(printf '%s\n' "$command" | grep -oE -- '--config[= ]/[^ ]+' | cut -c 10-)
    discovery=$(grep -hsoE 'kubeConfigPath: /[^ ]+' "$config" | cut -c 17-)
    describe_join "the running kubeadm" "$command
$(for file in "$config" "$discovery"; do [ -f "$file" ] && head -c 65536 "$file"; done)"
  done
  for file in /etc/kubernetes/bootstrap-kubelet.conf /run/kubeadm/kubeadm-join-config.yaml /etc/kubernetes/kubeadm-client.conf \
    /var/lib/cloud/instance/scripts/*; do
    describe_join_file "$file"
  done
}

read_processes() {
  read -r uptime _ </proc/uptime
  for pid in $(host_pids 'kubeadm|kubelet'); do
    started=$(cut -d' ' -f22 "/proc/$pid/stat") || continue
    echo "$pid $((${uptime%.*} - started / 100)) $(arguments "$pid" | sed -E 's/(--[a-z-]*(token|key)[= ]+)[^ ]+/\1hidden/g')"
  done 2>/dev/null | mask
}

read_units() {
  # shellcheck disable=SC2086 # a list of units
  ask_systemd show -p Id,LoadState,ActiveState,SubState,UnitFileState,MainPID,NRestarts,Result,ExecMainStartTimestampMonotonic \
    $wanted_units '*.swap'
}

read_proxies() {
  proxies() { sed -nE "s/^(export +)?((https?|no)_proxy=)/$1 \2/Ip"; }
  env | proxies shell
  inherited=$(ask_systemd show-environment)
  for unit in kubelet containerd $([ "$scope" != platforms ] || proxied_units); do
    ask_systemd show -p MainPID,Environment,EnvironmentFiles "$unit" | {
      pid='' assigned='' files=''
      while IFS='=' read -r key value; do
        case $key in MainPID) pid=$value ;; Environment) assigned=$value ;; EnvironmentFiles) files="$files ${value%% *}" ;; esac
      done
      if [ -r "/proc/$pid/environ" ]; then
        tr '\0' '\n' <"/proc/$pid/environ"
      else
        printf '%s\n' "$inherited"
        [ -z "$assigned" ] || printf '%s\n' "$assigned" | xargs printf '%s\n'
        for file in $files; do cat "$file" && echo; done
      fi 2>/dev/null
    } | proxies "$unit"
  done
  for pid in $(host_pids kubeadm); do tr '\0' '\n' <"/proc/$pid/environ" | proxies kubeadm; done
  grep -RqsiE 'proxy|ForceIPv4|#include' /etc/apt/apt.conf /etc/apt/apt.conf.d &&
    required_for apt_settings apt-config dump --format 'apt %f = %v%n' | grep -iE '^apt Acquire::(https?::proxy|ForceIPv4)'
}

read_packages() {
  set -- kubelet kubeadm kubernetes-cni containerd containerd.io
  if has apt-get; then
    # shellcheck disable=SC2016 # dpkg's own variables
    attempt dpkg-query -W -f '${Package} ${Version} ${db:Status-Abbrev}\n' "$@"
    # 1 means that one of them is not installed.
    [ "$status" -le 1 ] || failed package_database dpkg-query
    # Without lists there is no candidate, and with no cache file apt writes nothing.
    if ! has containerd && ls /var/lib/apt/lists/*Packages* >/dev/null 2>&1; then
      timeout 2 apt-cache -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= policy containerd | sed -n 's/^ *Candidate: /candidate /p'
    fi
  elif has rpm; then
    {
      attempt rpm -q --qf '%{NAME} %{VERSION} ii\n' "$@"
      # Its status counts those that are not installed, and it says that of each when it cannot open its database.
      if [ "$status" -gt $# ] || [ "${said#*error:}" != "$said" ]; then failed package_database rpm; fi
    } | grep ' ii$'
  fi
  for program in kubelet containerd; do
    has "$program" || continue
    version=$(required_for "${program}_version" "$program" --version)
    echo "binary $program ${version%%"$newline"*}"
  done
}

read_package_locks() {
  grep -qE 'POSIX|OFDLCK' /proc/locks || return
  stat -L -c '%i %n' /var/lib/dpkg/lock-frontend /var/lib/dpkg/lock /var/lib/apt/lists/lock /var/cache/apt/archives/lock \
    /var/lib/rpm/.rpm.lock 2>/dev/null | while read -r inode file; do
    grep -E "^[0-9]+: +(POSIX|OFDLCK) .*:$inode " /proc/locks | while read -r _ _ _ _ pid _; do
      # An inode number is unique only on its own file system.
      [ -n "$(find -L "/proc/$pid/fd" -maxdepth 1 -samefile "$file" 2>/dev/null)" ] && echo "$file $pid $(cat "/proc/$pid/comm")"
    done
  done
}

read_runtime_config() {
  {
    # That containerd rejects its config is an answer too.
    attempt containerd config dump || printf '%s\n' "$said" | grep '^containerd: ' || failed runtime_config containerd
  } | grep -vE '^\s*(password|auth|identitytoken) *='
}

read_runtime() {
  [ -S /run/containerd/containerd.sock ] || return
  plugins=$(
    { said=$(timeout 2 ctr --connect-timeout 1s --timeout 1s plugins ls 2>&1 >&4); } 4>&1 && exit
    # On a host so busy that ctr itself hardly runs, silence says nothing about containerd.
    if [ $? = 124 ] || ! timeout 0.5 ctr --version >/dev/null; then echo @@joinctl-slow >&3; fi
    printf 'error: %s\n' "${said##*"$newline"}" >&3
    exit 1
  ) || return
  echo answered
  printf '%s\n' "$plugins" | sed -n '/cri/s/^/plugin /p'
  { timeout 2 ctr --connect-timeout 1s -n k8s.io images ls -q || unknown images "ctr failed with status $?"; } |
    sed -n '/^sha256:/!s/^/image /p'
}

describe_plain_links() { # Ubuntu 24.04's ip can crash as it prints the details of a VXLAN device
  unknown tunnel_details "ip -d failed with status $1"
  required ip -j address
  for kind in bridge dummy geneve ipip vxlan wireguard; do
    printf 'kind %s %s\n' "$kind" "$(required ip -j link show type "$kind")"
  done
  # A tunnel's socket is the kernel's own, and has no process.
  limited ss -Hulnp | sed -nE '/users:/!s/.*:([0-9]+) .*/udp \1/p'
}

read_network() {
  if links=$(ip -d -j address); then printf '%s\n' "$links"; else describe_plain_links $?; fi
  required ip -j -4 route show
  required ip -j -6 route show
}

read_listeners() { required ss -Hltnp; }

read_disks() {
  for folder in / /var /var/lib/kubelet /var/lib/containerd; do
    [ -d "$folder" ] && required_for disk_space stat -f -c '%n %S %b %a %c %d' "$folder"
  done
}

read_inotify() {
  # 1 means that a process ended while it was being read.
  { attempt find /proc/[0-9]*/fd -maxdepth 1 -lname anon_inode:inotify -user root || [ "$status" = 1 ] || failed inotify find; } | wc -l
}

read_nft_json() { required nft -j list ruleset; }
read_nft_text() { required nft -a list ruleset; }
read_iptables_nft() { required iptables-nft-save; }
read_ip6tables_nft() { required ip6tables-nft-save; }
read_iptables_legacy() { required iptables-legacy-save; }
read_ip6tables_legacy() { required ip6tables-legacy-save; }

journal() { required journalctl -q -b -n 250 -o short-unix --no-pager -u "$@" | cut -c 1-2000 | mask; }
# shellcheck disable=SC2086 # a list of flags
read_kubelet_log() { journal kubelet $kubelet_journals; }
read_containerd_log() { journal containerd; }

read_etcd() {
  pid=$(etcd_pid)
  etcd_settings "$pid"
  [ -n "$pid" ] || return
  ask() { echo "$1=$(etcd_ctl "$pid" --dial-timeout 1s --command-timeout "$((time_limit - 1))s" -w json "$2" "$3" 2>/dev/null)"; }
  ask status endpoint status &
  ask members member list
  wait
}

read_etcd_log() {
  # shellcheck disable=SC2012 # the kubelet chose these names
  files=$(ls -tr /var/log/pods/kube-system_etcd-*/etcd/*.log 2>/dev/null | tail -n 2)
  if [ -n "$files" ]; then echo "$files" | xargs tail -q -n 60 | cut -d' ' -f4- | cut -c 1-1000; else journal etcd | tail -n 60; fi
}

read_tunnels() {
  has nft && required_for tunnel_rules nft list tables | grep joinctl
  for unit in /etc/systemd/system/joinctl-tunnel-*.service; do
    [ -e "$unit" ] && echo "${unit##*/} $(systemctl is-active "${unit##*/}") $(limited journalctl -q -b -u "${unit##*/}" -t ssh -n 1 -o cat)"
  done
}

read_boot_log() { required tail -c 65536 /var/log/cloud-init-output.log | mask; }

# First, so that a run which ends while the rest is being read counts as busy.
printf '@@joinctl lock\n%s\n@@joinctl-end\n' "$(lock_state 2>/dev/null)"
printf '@@joinctl looked_for\n%s\n@@joinctl-end\n' "$looked_for"

# A section costs five processes, so one with nothing to read is answered here.
pipeline=:
want() { for name; do pipeline="$pipeline | section $name"; done; }
want_if() { # want_if STATUS NAME...
  if [ "$1" = 0 ]; then shift && want "$@"; else shift && printf '\n@@joinctl %s\n\n@@joinctl-end\n' "$@"; fi
}
exists() { [ -e "$1" ]; }

want basics network listeners
has nft; want_if $? nft_json nft_text
has iptables-nft-save; want_if $? iptables_nft
has ip6tables-nft-save; want_if $? ip6tables_nft
# Asking a back end that has no tables would load its modules.
read -r _ 2>/dev/null </proc/net/ip_tables_names; want_if $? iptables_legacy
read -r _ 2>/dev/null </proc/net/ip6_tables_names; want_if $? ip6tables_legacy
has_etcd; want_if $? etcd
exists /etc/joinctl; want_if $? tunnels
if [ "$scope" != peer ]; then
  want files proxies paths join kubelet_unit processes units packages package_locks disks inotify kubelet_log containerd_log
  has containerd; want_if $? runtime_config
  has ctr; want_if $? runtime
  has_etcd; want_if $? etcd_log
  exists /var/log/cloud-init-output.log; want_if $? boot_log
fi
[ "$scope" != platforms ] || want_platforms
eval "$pipeline"
