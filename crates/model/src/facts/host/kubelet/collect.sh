#!/bin/sh
# Follows the kubelet from its process and its unit to the files that it reads. This gathers every file that any of them
# names; which flag has the last word is worked out from the text.
# shellcheck disable=SC2317,SC2329,SC2154,SC2086 # the sections are called by name, and the lists of paths are meant to split

unit_sources() { # the unit's EnvironmentFiles, and the scripts that it starts the kubelet through
  previous=
  set -f
  for word in $unit; do
    case $previous:$word in
      *:EnvironmentFiles=/*) echo "${word#*=}" ;;
      *:path=/*) [ "$(head -c 2 "${word#*=}")" != '#!' ] || echo "${word#*=}" ;;
      argv??=*sh:/*) [ "$(head -c 2 "$word")" != '#!' ] || echo "$word" ;;
    esac
    previous=$word
  done
}

expand_value() { # replaces the variables in $value by their last assignment in $settings
  for _ in 1 2 3; do
    case $value in *\$*) ;; *) return ;; esac
    rest=${value#*\$}
    rest=${rest#\{}
    name=${rest%%[!A-Za-z0-9_]*}
    rest=${rest#"$name"}
    value=${value%%\$*}$(printf '%s\n' "$settings" | grep -oE "\\b$name=[\"']?[^ \"']+" | tail -n 1 | cut -d= -f2- | tr -d "\"'")${rest#\}}
  done
}

named_paths() { # prints FLAG=PATH for each flag in $settings that names a file or a folder
  set -f
  flags='config|config-dir|kubeconfig|bootstrap-kubeconfig|resolv-conf'
  for pair in $(printf '%s\n' "$settings" | sed -E "/^\\s*[#;]/d; s/--($flags)(=|\\s+)[\"']?/\\n\\1=/g" |
    grep -oE "^($flags)=[/\$][^[:space:]\"';\\\\*?[]+"); do
    value=${pair#*=}
    expand_value
    case $value in /*) echo "${pair%%=*}=$value" ;; esac
  done
}

note_absent() { for path; do [ -e "$path" ] || echo "absent=$path"; done; }

describe_credentials() { # describe_credentials FILE...: of the first that is a kubeconfig. A kubelet.conf may be a config instead
  for file; do
    [ -f "$file" ] || continue
    fields=$(grep -oE '\b(server|certificate-authority-data|client-certificate-data)"?: *"?[^", ]+' "$file" | tr -d '"')
    case $fields in *server:*) ;; *) continue ;; esac
    printf '%s\n' "path: $file" "$fields"
    for key in certificate-authority client-certificate; do
      named=$(sed -n "s/^ *$key: *//p" "$file" | tr -d "\"'\r" | head -n 1)
      case $named in /* | '') ;; *) named=${file%/*}/$named ;; esac
      [ -f "$named" ] && echo "$key-data: $(sed -n '/-BEGIN CERTIFICATE-/,/-END CERTIFICATE-/p' "$named" | base64 -w 0)"
    done
    return
  done
}

read_kubelet_unit() {
  unit=$(ask_systemd show -p ExecStart,Environment,EnvironmentFiles kubelet)
  running=$(for pid in $(host_pids "$kubelet_programs"); do arguments "$pid" && echo; done)
  sources=$(unit_sources)
  # The dot keeps the last file's final newlines, since an edit has to know the file exactly.
  texts=$(show $kubelet_flag_files $sources && echo .)
  case $running in *--kubelet-args-file*) running=$(show $kubelet_flag_files) ;; esac
  settings=$(printf '%s\n' "$kubelet_variables" "$unit" "${texts%.}" "$running")

  configs='' kubeconfigs='' bootstrap='' named=''
  for pair in $(named_paths); do
    path=${pair#*=}
    case $pair in
      config=*) case " $configs " in *" $path "*) ;; *) configs="$configs $path" ;; esac ;;
      config-dir=*) configs="$configs $path/*.conf $path/*/*.conf" ;;
      kubeconfig=*) kubeconfigs="$path $kubeconfigs" ;;
      bootstrap-kubeconfig=*) bootstrap=$path ;;
    esac
    named="$named $path"
  done
  configs=$(show ${configs:-/var/lib/kubelet/config.yaml})
  resolvers=$(printf '%s\n' "$configs" | sed -nE "s|^[^#]*\\bresolvConf\"? *: *[\"']?(/[^\"',[:space:]]*).*|\\1|p")

  printf '%s\n' "$unit"
  note_absent $sources $named $resolvers
  next_section kubelet_files
  printf '%s\n%s' "$configs" "${texts%.}"
  next_section credentials
  # shellcheck disable=SC2046 # a list of patterns
  describe_credentials $kubeconfigs /etc/kubernetes/kubelet.conf /var/lib/kubelet/kubeconfig $(platform_kubeconfigs)
  next_section join
  [ "$bootstrap" = /etc/kubernetes/bootstrap-kubelet.conf ] || describe_join_file "$bootstrap"
}
