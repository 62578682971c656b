#!/bin/sh
# Follows the kubelet from its process and its unit to the files that it reads. This gathers every file that any of them
# names; which flag has the last word is worked out from the text.
# shellcheck disable=SC2317,SC2329,SC2154,SC2086 # the sections are called by name, and the lists of paths are meant to split

blanks=' 	' # a space and a tab

is_script() { [ -f "$1" ] && IFS= read -r first_line <"$1" && case $first_line in '#!'*) ;; *) false ;; esac }

find_sources() { # sets $sources: the unit's EnvironmentFiles, and the scripts that it starts the kubelet through
  sources='' previous=''
  split_at " $newline"
  for word in $unit; do
    case $previous:$word in
      *:EnvironmentFiles=/*) sources="$sources ${word#*=}" ;;
      *:path=/*) ! is_script "${word#*=}" || sources="$sources ${word#*=}" ;;
      argv??=*sh:/*) ! is_script "$word" || sources="$sources $word" ;;
    esac
    previous=$word
  done
  by_word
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

note_named_path() { # note_named_path FLAG VALUE
  value=$2
  expand_value
  case $value in /?*) ;; *) return ;; esac
  case $1 in
    config) case " $configs " in *" $value "*) ;; *) configs="$configs $value" ;; esac ;;
    config-dir) configs="$configs $value/*.conf $value/*/*.conf" ;;
    kubeconfig) kubeconfigs="$value $kubeconfigs" ;;
    bootstrap-kubeconfig) bootstrap=$value ;;
  esac
  named="$named $value"
}

note_flags() { # note_flags WORD...: a flag's value is in the same word or in the next
  flag=
  for word; do
    for known in config config-dir kubeconfig bootstrap-kubeconfig resolv-conf; do
      case $word in
        *--"$known") flag=$known word= ;;
        *--"$known"=*) flag=$known word=${word#*--"$known"=} ;;
      esac
    done
    [ -n "$word" ] || continue
    [ -z "$flag" ] || note_named_path "$flag" "${word%%[[:space:]]*}"
    flag=
  done
}

find_named_paths() { # sets the lists of the files and folders that the flags in $settings name
  configs='' kubeconfigs='' bootstrap='' named=''
  by_line
  for line in $settings; do
    case $line in *--*) ;; *) continue ;; esac
    case ${line#"${line%%[![:space:]]*}"} in [\#\;]*) continue ;; esac
    split_at "$blanks\"';\\*?["
    note_flags $line
  done
  by_word
}

# shellcheck disable=SC2295 # they are sets of characters
find_resolvers() { # sets $resolvers from the text in $configs
  resolvers='' before_value="\"': " after_value="\"',[:space:]"
  by_line
  for line in $configs; do
    case ${line%%#*} in *resolvConf*) value=${line#*resolvConf} ;; *) continue ;; esac
    value=${value#"${value%%[!$before_value]*}"}
    case $value in /*) resolvers="$resolvers ${value%%[$after_value]*}" ;; esac
  done
  by_word
}

note_absent() { for path; do [ -e "$path" ] || echo "absent=$path"; done; }

without_quotes() { # without_quotes TEXT: leaves it in $out
  split_at "\"'"
  set -- $1
  IFS=
  out="$*"
  by_word
}

describe_named_certificate() { # describe_named_certificate KUBECONFIG KEY: the file may hold the private key too
  case $fields in *"$newline$2:"*) ;; *) return 0 ;; esac
  certificate=${fields#*"$newline$2:"}
  certificate=${certificate%%[[:cntrl:]]*} && certificate=${certificate#"${certificate%%[! ]*}"}
  case $certificate in /*) ;; *) certificate=${1%/*}/$certificate ;; esac
  [ -f "$certificate" ] || return 0
  printf '%s-data: ' "$2"
  sed -n '/-BEGIN CERTIFICATE-/,/-END CERTIFICATE-/p' "$certificate" | base64 -w 0
  echo
}

describe_credentials() { # describe_credentials FILE...: of the first that is a kubeconfig. A kubelet.conf may be a config instead
  for file; do
    [ -f "$file" ] || continue
    without_quotes "$(exec grep -oE -e '\b(server|certificate-authority-data|client-certificate-data)"?: *"?[^", ]+' \
      -e '^ *(certificate-authority|client-certificate):.*' "$file")"
    case $out in *server:*) ;; *) continue ;; esac
    printf '%s\n' "path: $file"
    fields=
    by_line
    for line in $out; do
      line=${line#"${line%%[! ]*}"}
      case $line in
        certificate-authority:* | client-certificate:*) fields=$fields$newline$line ;;
        *) printf '%s\n' "$line" ;;
      esac
    done
    by_word
    describe_named_certificate "$file" certificate-authority
    describe_named_certificate "$file" client-certificate
    return 0
  done
  return 1
}

read_kubelet_unit() {
  capture_systemd show -p ExecStart,Environment,EnvironmentFiles kubelet
  unit=$out running=
  find_pids "$kubelet_programs"
  for pid in $pids; do
    capture_arguments "$pid"
    running=$running$out$newline
  done
  find_sources
  capture_files $kubelet_flag_files $sources
  texts=$out
  case $running in *--kubelet-args-file*) capture_files $kubelet_flag_files && running=$out ;; esac
  settings=$kubelet_variables$newline$unit$newline$texts$newline$running

  find_named_paths
  capture_files ${configs:-/var/lib/kubelet/config.yaml}
  configs=$out
  find_resolvers

  printf '%s\n' "$unit"
  note_absent $sources $named $resolvers
  next_section kubelet_files
  printf '%s\n%s' "$configs" "$texts"
  next_section credentials
  # shellcheck disable=SC2046 # a list of patterns
  describe_credentials $kubeconfigs /etc/kubernetes/kubelet.conf /var/lib/kubelet/kubeconfig || describe_credentials $(platform_kubeconfigs)
  next_section join
  [ "$bootstrap" = /etc/kubernetes/bootstrap-kubelet.conf ] || describe_join_file "$bootstrap"
}
