# Finds this node's processes. Nothing here writes.

# is_host_process FOLDER, in /proc. A process in another network namespace is some pod's, not this node's.
is_host_process() { [ -n "$root" ] || [ "$1/ns/net" -ef /proc/self/ns/net ]; }

# find_host_process NAME [TEXT] sets $host_pid, to a process that has this text in its command line.
find_host_process() {
  host_pid=
  for folder in "$root"/proc/[0-9]*; do
    read_first_word "$folder/comm" && [ "$word" = "$1" ] || continue
    is_host_process "$folder" || continue
    [ -z "${2-}" ] || { tr '\0' ' ' <"$folder/cmdline" | grep -qF -e "$2"; } 2>/dev/null || continue
    host_pid=${folder##*/}
    return 0
  done
  return 1
}

# Sets $started to the time at which a process began, in seconds since 1970.
find_start_time() {
  started=
  read_first_word "$root/proc/$1/stat" || return 1
  # shellcheck disable=SC2086
  set -- ${rest##*) }
  started=$(($(sed -n 's/^btime //p' "$root/proc/stat") + ${20:-0} / 100))
}
