# Reads which proxy the units run with, and which files set it. Nothing here writes, and no password is printed.

emit_proxy_file() {
  find_heading "$1"
  emit "$1 heading" "$heading"
  find_backup "$1"
  if path_exists "$backup" || path_exists "$draft"; then section leftovers; fi
  if [ ! -d "$root${1%/*}" ] || grep -qsxF "$folder_marker" "$root$1" "$backup"; then emit own-folder "${1%/*}"; fi
  case $heading in absent | foreign) return ;; esac
  section "$1 text"
  redact <"$root$1"
}

# To systemd a carriage return ends a line, with or without a line feed.
lines_of() { sed "s/$carriage_return\$//" "$1" | tr '\r' '\n'; }

# Sets $sets to "proxy" or "roots" if a line assigns one of certlet's variables.
classify() {
  case " $1" in
    *[!A-Za-z0-9_]HTTP_PROXY=* | *[!A-Za-z0-9_]HTTPS_PROXY=* | *[!A-Za-z0-9_]NO_PROXY=*) sets=proxy ;;
    *[!A-Za-z0-9_]http_proxy=* | *[!A-Za-z0-9_]https_proxy=* | *[!A-Za-z0-9_]no_proxy=*) sets=proxy ;;
    *[!A-Za-z0-9_]SSL_CERT_DIR=*) sets=roots ;;
    *) return 1 ;;
  esac
}

# emit_foreign WHAT HOW FILE [THE UNIT FILE THAT NAMES IT]
emit_foreign() { emit foreign "$1$newline$2$newline$3$newline${4-}"; }

emit_environment_files() {
  # An empty name drops the files that came before it.
  [ -n "$1" ] || { emit_foreign proxy reset "$2" "$2" && return; }
  [ "$1" != "$env_file" ] || return 0
  # The name may be a pattern, and may hold spaces.
  IFS=$newline
  # shellcheck disable=SC2086
  set -- "$2" "$root"$1
  unset IFS
  named_in=$1
  shift
  for found; do
    emit_modified "${found#"$root"}" || continue
    lines_of "$found" | while read -r assignment || [ -n "$assignment" ]; do
      # systemd allows blanks before the =, and ignores "export NAME=".
      case $assignment in [A-Za-z]*=*) ;; *) continue ;; esac
      ! classify "${assignment%%[=[:space:]]*}=" || emit_foreign "$sets" file "${found#"$root"}" "$named_in"
    done
  done
}

emit_unit_file() {
  case $1 in
    # What "systemctl set-property" writes is in force at once, so it may be newer than the process.
    */system.control/*) [ -f "$root$1" ] ;;
    *) emit_modified "$1" ;;
  esac || return 0
  key=
  lines_of "$root$1" | while read -r directive || [ -n "$directive" ]; do
    case $directive in [\#\;]*) continue ;; esac
    directive=${directive%"${directive##*[![:space:]]}"}
    key=${key:-${directive%%[=[:space:]]*}}
    case $key:$directive in
      EnvironmentFile:*)
        named=${directive#*=}
        named=${named#"${named%%[![:space:]]*}"}
        named=${named#-}
        case $named in *%[Np]*) named=${named%%\%[Np]*}$unit${named#*%[Np]} ;; esac
        case $named in *%n*) named=${named%%\%n*}$unit.service${named#*%n} ;; esac
        case $named in %E*) named=/etc${named#??} ;; %t*) named=/run${named#??} ;; %S*) named=/var/lib${named#??} ;; esac
        # systemd ignores a path that is not absolute, and one in quotes is not.
        case $named in '' | /*) emit_environment_files "$named" "$1" ;; esac
        ;;
      UnsetEnvironment:*_PROXY* | ExecStart:*--http-proxy* | ExecStart:*--https-proxy* | ExecStart:*--no-proxy*)
        emit_foreign proxy final "$1"
        ;;
      ExecStart:*) ! classify "$directive" || emit_foreign "$sets" final "$1" ;;
      Environment:*) ! classify "$directive" || emit_foreign "$sets" unit "$1" ;;
    esac
    case $directive in *\\) ;; *) key= ;; esac
  done
}

emit_unit_process() {
  section variables
  proxy_variables_of "$1" | redact
  parse_setting "$(proxy_variables_of "$1")"
  [ "$setting" != "$env_setting" ] || section matches-env-file
  if read_file "$root/proc/$1/stat"; then emit process-stat "$text"; fi
  section boot-time
  grep '^btime' "$root/proc/stat"
  binary=$({ tr '\0' '\n' <"$root/proc/$1/cmdline"; } 2>/dev/null)
  emit_if_replaced "$1" "${binary%%"$newline"*}"
}

emit_docker() {
  if grep -qsE '"(https?|no)-proxy"[[:space:]]*:[[:space:]]*"[^"]' "$root/etc/docker/daemon.json"; then
    emit_foreign proxy final /etc/docker/daemon.json
  fi
  if grep -qsE '"live-restore"[[:space:]]*:[[:space:]]*true' "$root/etc/docker/daemon.json"; then section live-restore; fi
  # Asking a stopped Docker would start it, through its socket.
  [ "$1" != 0 ] && [ -S "$root/run/docker.sock" ] || return 0
  section info
  with_timeout 5 docker -H "unix://$root/run/docker.sock" info --format '{{.LiveRestoreEnabled}} {{.ContainersRunning}}' 2>/dev/null
}

# Until its node joins, systemd starts the kubelet every ten seconds, and it exits at once. That counts as stopped.
is_restarting_kubelet() {
  [ "$1" = kubelet ] && [ "$2" != 0 ] && [ -z "$socket" ] || return 1
  for _ in 1 2 3 4 5 6; do
    pause 0.5
    find_main_pid kubelet
    [ "$main_pid" = "$2" ] || return 0
  done
  return 1
}

emit_unit() {
  # Environment is left out: it may hold someone's password.
  properties=$(systemctl show "$1" -p LoadState -p MainPID -p KillMode -p FragmentPath -p DropInPaths \
    -p EnvironmentFiles -p Requires -p BindsTo -p PartOf 2>/dev/null)
  find_property MainPID
  unit_pid=${value:-0}
  if is_restarting_kubelet "$1" "$unit_pid"; then properties=$properties${newline}MainPID=0 unit_pid=0; fi
  emit properties "$properties"
  case $properties in *LoadState=not-found* | *LoadState=masked*) return ;; *LoadState=*) ;; *) return ;; esac
  [ "$unit_pid" = 0 ] || emit_unit_process "$unit_pid"
  find_property FragmentPath
  unit_files=$value
  find_property DropInPaths
  unit_files="$unit_files $value"
  # The next daemon-reload also brings in those that systemd has not read yet.
  for file in "$root/etc/systemd/system/$1.service.d"/*.conf; do
    in_list "${file#"$root"}" "$unit_files" || unit_files="$unit_files ${file#"$root"}"
  done
  for file in $unit_files; do in_list "$file" "$paths" || emit_unit_file "$file"; done
  for file in "$root/etc/systemd/system.conf" "$root/etc/systemd/system.conf.d"/*.conf; do
    [ ! -f "$file" ] || ! grep -qiE '^DefaultEnvironment=.*(https?|no)_proxy=' "$file" || emit_foreign proxy unit "${file#"$root"}"
  done
  case $1 in
    containerd) set -- "$root/etc/containerd/config.toml" "$root/etc/containerd/conf.d"/*.toml ;;
    crio) set -- "$root/etc/crio/crio.conf" "$root/etc/crio/crio.conf.d"/* ;;
    docker) emit_docker "$unit_pid"; set -- "$root/etc/docker/daemon.json" ;;
    *) set -- ;;
  esac
  for file; do emit_modified "${file#"$root"}"; done
}

# Sets $value to one of $properties.
find_property() {
  value=$newline$properties
  case $value in *"$newline$1="*) value=${value#*"$newline$1="} ;; *) value= ;; esac
  value=${value%%"$newline"*}
}

# NVIDIA's runtime hook grants devices without telling systemd, so a reload takes them from running containers.
emit_gpu() {
  for device in "$root"/dev/nvidiactl "$root"/dev/nvidia[0-9]* "$root"/proc/driver/nvidia/gpus/* "$root"/run/nvidia/driver/dev/nvidiactl; do
    [ ! -e "$device" ] || { emit gpu "${device#"$root"}" && return; }
  done
}

inspect_proxy() {
  require_builtins
  carriage_return=$(printf '\r')
  inspect_basics
  emit_listener
  emit_kubelet
  find_current
  emit_last_restart
  if read_first_word "$root/etc/hostname"; then emit hostname "$word"; fi
  if read_first_word "$store/proxy-settings"; then emit settings-digest "$word"; fi
  for path in $paths; do emit_proxy_file "$path"; done
  case $(ls -ld "$root$env_file" 2>/dev/null) in -???------*) section private ;; esac
  emit_gpu
  transaction_status proxy
  find_headings
  emit headings "$headings"
  read_env_file
  reply_mark=$mark
  for unit in $units; do
    # Puts the unit's name before that of each of its sections.
    mark="$reply_mark $unit"
    emit_unit "$unit"
  done
  mark=$reply_mark
}
