#!/bin/sh
# Writes, edits and removes files.
# shellcheck disable=SC2154 # prelude.sh sets $scratch

backup() { # backup FILE
  [ -e "$1" ] || return 0
  install -d -m 700 /var/lib/joinctl/backup
  mkdir -p "/var/lib/joinctl/backup${1%/*}"
  cp -pL --backup=numbered "$1" "/var/lib/joinctl/backup$1"
}

replace() { # replace FILE: with standard input, all at once, keeping the old file's owner and mode
  file=$(readlink -m "$1")
  backup "$1" || return
  if ! { mkdir -p "${file%/*}" && { [ ! -e "$file" ] || cp -a "$file" "$file.joinctl"; } && cat >"$file.joinctl"; }; then
    rm -f "$file.joinctl"
    echo "cannot write $1; the file was not changed"
    return 1
  fi
  # A file that is a mount point cannot be replaced.
  mv "$file.joinctl" "$file" 2>/dev/null || { cat "$file.joinctl" >"$file" && rm "$file.joinctl"; }
}

put() { # put FILE TEXT
  [ ! -f "$1" ] || [ "$(cat "$1")" != "$2" ] || return 0
  printf '%s\n' "$2" | replace "$1"
}

put_new() { # put_new FILE TEXT: never over other content
  if [ -s "$1" ] && [ "$(cat "$1")" != "$2" ]; then
    echo "$1 has settings that joinctl has not read, so it was left as it is. joinctl add merges them."
    return 1
  fi
  put "$1" "$2"
}

# Each change starts with a line of the old file. `7 -TEXT` deletes line 7, `7 +TEXT` adds a line before it, and `7 =9` moves
# line 9 there. `7:20 -TEXT` and `7:20 +TEXT` delete and add text within line 7, at column 20.
edit() { # edit FILE OLD-SHA256 NEW-SHA256 CHANGES
  case $(sha256sum <"$1") in
    "$3"*) return 0 ;;
    "$2"*) ;;
    *) echo "$1 was left as it is: it has changed since it was read, or is over 256 KiB, or is not UTF-8" && return 1 ;;
  esac
  printf '%s\n' "$4" | LC_ALL=C awk '
    NR == FNR {
      split($1, at, ":"); n = at[1]; i = ++changes[n]
      column[n, i] = at[2] + 0; sign[n, i] = substr($0, length($1) + 2, 1); text[n, i] = substr($0, length($1) + 3)
      next
    }
    { old[++lines] = $0 }
    END {
      for (n = 1; n <= lines + 1; n++) {
        kept = n <= lines; start = ""; from = 1
        for (i = 1; i <= changes[n]; i++) {
          if (column[n, i] > from) { start = start substr(old[n], from, column[n, i] - from); from = column[n, i] }
          if (column[n, i] && sign[n, i] == "+") start = start text[n, i]
          else if (column[n, i]) from += length(text[n, i])
          else if (sign[n, i] == "-") kept = 0
          else print (sign[n, i] == "+" ? text[n, i] : old[text[n, i]])
        }
        if (kept) print start substr(old[n], from)
      }
    }' - "$1" >"$scratch/edited"
  case $(sha256sum <"$scratch/edited") in
    "$3"*) replace "$1" <"$scratch/edited" && rm "$scratch/edited" ;;
    *) rm "$scratch/edited" && echo "$1 was left as it is: the edit did not produce the planned result" && return 1 ;;
  esac
}

make_private() { # make_private FILE: before a secret is put into it
  mkdir -p "${1%/*}"
  [ -e "$1" ] || : >"$1"
  chmod 600 "$1"
}

write_private() { # write_private FILE TEXT: for a temporary file, which needs no backup
  install -m 600 /dev/null "$1"
  printf '%s\n' "$2" >"$1"
}

back_up_and_remove() { # back_up_and_remove FILE...
  for old_file; do
    backup "$old_file"
    rm -f "$old_file"
  done
}

remove_with_prefix() { rm -f "$1"*; } # remove_with_prefix START-OF-PATH

remove_if_empty() { rmdir "$@" 2>/dev/null || true; } # remove_if_empty FOLDER...
