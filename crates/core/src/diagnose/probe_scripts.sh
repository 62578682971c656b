#!/bin/sh
# The probes that run on a host. None of them changes it.

print_routes() { # print_routes ADDRESS...
  command -v ip >/dev/null && for to; do echo "$to $(ip route get "$to" 2>&1 | head -n 1)"; done
}

# shellcheck disable=SC2046 # one argument for each address
print_routes_to_name() { # print_routes_to_name NAME
  command -v ip >/dev/null && print_routes $(timeout 3 getent ahosts -- "$1" | sed -n 's/ *STREAM.*//p' | head -n 4)
}

# shellcheck disable=SC2016 # bash expands them
dial_from_pod() { # dial_from_pod NETWORK-NAMESPACE ADDRESS PORT SECONDS
  nsenter --net="$1" timeout "$4" bash -c 'exec 3<>"/dev/tcp/$1/$2"' bash "$2" "$3" 2>&1
  echo "exit $?"
}

# dd sends the query as one datagram, which bash's printf may not. On a starved host, the reply may outwait its reader.
# shellcheck disable=SC2016 # bash expands them
ask_name_server() { # ask_name_server ADDRESS QUERY [WRAPPER...]: prints the byte of the reply that holds its code
  server=$1 query=$2 && shift 2
  "$@" bash -c 'exec 3<>"/dev/udp/$1/53" && printf "$2" | dd bs=512 iflag=fullblock status=none >&3 &&
    timeout 2 dd bs=512 count=1 status=none <&3 || { read -t 0 && dd bs=512 count=1 status=none; } <&3' \
    bash "$server" "$query" 2>/dev/null | od -An -tu1 -j3 -N1
}

get_as_kubelet() { # get_as_kubelet KUBECONFIG URL
  pem=$(sed -n 's/^ *client-certificate: *//p' "$1" | head -n 1)
  key=$(sed -n 's/^ *client-key: *//p' "$1" | head -n 1)
  {
    sed -n 's/^ *certificate-authority-data: *//p' "$1" | base64 -d
    sed -n 's/^ *certificate-authority: *//p' "$1" | xargs -r cat
  } | curl -q -sS -m 3 --noproxy '*' --cacert /dev/stdin --cert "$pem" --key "$key" -w '\n%{http_code}' "$2" 2>&1
}

try_apt_source() { # try_apt_source FILE
  scratch=$(mktemp -d) || exit
  chmod 755 "$scratch"
  mkdir "$scratch/parts" "$scratch/lists"
  cp "$1" "$scratch/parts/"
  # Hooks are cleared, since they would write outside the scratch folder.
  printf '#clear APT::Update;\n' >"$scratch/conf"
  timeout 5 apt-get -q -c "$scratch/conf" -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$scratch/parts" \
    -o Dir::State::Lists="$scratch/lists" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= -o Acquire::Retries=0 \
    -o Acquire::http::Timeout=3 update 2>&1
  rm -rf "$scratch"
}

# The listener comes with systemd, so every supported host has it.
start_listening() { # start_listening ADDRESS:PORT ADDRESS:PORT: prints the process ID
  command -v systemd-socket-activate >/dev/null || { echo 'it has no systemd-socket-activate'; return; }
  setsid timeout 15 systemd-socket-activate --accept -l "$1" -l "$2" true </dev/null >/dev/null 2>&1 &
  for _ in $(seq 60); do
    ss -Hltnp "sport = :${2##*:}" | grep -q systemd-socket && echo "$!" && return
    sleep 0.05
  done
  echo 'nothing could listen there'
}

stop_listening() { ! grep -qs systemd-socket-activate "/proc/$1/cmdline" || kill "$1"; } # stop_listening PID

# A server that cannot use the request answers or hangs up, but only once its first packet has arrived.
# shellcheck disable=SC2016 # bash expands them
exchange_from_pod() { # exchange_from_pod NETWORK-NAMESPACE ADDRESS PORT SECONDS
  for size in 20000 20; do
    nsenter --net="$1" timeout "$4" bash -c 'exec 3<>"/dev/tcp/$1/$2" || exit
      echo connected; trap "" PIPE; printf -v request "GET /%0${3}d" 0; echo "$request" >&3
      read -r -t 2 -N 1 <&3; [ $? -le 128 ] || exit 9; echo "answered $3"' bash "$2" "$3" "$size" 2>&1
    status=$?
    echo "exit $status"
    [ "$status" = 9 ] || break
  done
}

query_from_pod() { # query_from_pod NETWORK-NAMESPACE ADDRESS QUERY: a datagram may be lost, so it asks twice
  if [ ! -e "$1" ] || ! command -v nsenter >/dev/null || ! command -v bash >/dev/null; then echo 'not tried' && return; fi
  for _ in 1 2; do
    code=$(ask_name_server "$2" "$3" nsenter --net="$1")
    [ -z "$code" ] || break
  done
  echo "$code"
}
