# The proxy's steps in a transaction. It records $restarts (UNIT:PID, in order), $serving and $reload.

# expect_unchanged HEADINGS: whether the files and the units' processes are still those that were inspected.
expect_unchanged() {
  require_builtins
  find_headings
  [ "$headings" = "$1" ] || return 1
  for entry in $restarts; do
    find_main_pid "${entry%:*}"
    [ "$main_pid" = "${entry#*:}" ] || return 1
  done
}

# prepare_proxy WRITTEN-PATH...
prepare_proxy() {
  # A backup without a record may hold an earlier password.
  for path in $paths; do
    find_backup "$path"
    for leftover in "$backup" "$draft"; do
      ! path_exists "$leftover" || rm -f "$leftover" || fail cannot-write "${path%/*}"
    done
  done
  # The agent keeps its state in the same folder, and would make it private too.
  case " $*" in *" ${env_file%/*}/"*)
    mkdir -p "$root/etc" && (umask 077 && mkdir -p "$root${env_file%/*}") || fail cannot-write "${env_file%/*}" ;;
  esac
  find_clients
}

# Earlier versions recorded no clients, and deleted the CA's folder while the CA's backup could still be needed.
prepare_late_revert() {
  [ -n "${clients-}" ] || find_clients
  [ ! -d "$root${env_file%/*}" ] || mkdir -p "$root${env_file%/*}/proxy-ca"
}

clean_up_proxy() {
  # A restart may print the password, and the log is not private.
  leftovers="$leftovers restart.log"
  in_list "$state" 'confirmed reverted' || return 0
  for folder in $own_folders; do rmdir "$root$folder" 2>/dev/null; done
}

# --- Restarts. On failure, they set $trouble and $unit.

# runtime_answers UNIT CLIENT
runtime_answers() {
  case $1 in
    containerd) endpoint=$root/run/containerd/containerd.sock ;;
    crio) endpoint=$root/run/crio/crio.sock ;;
    *) endpoint=$root/run/$1.sock ;;
  esac
  [ -S "$endpoint" ] && has_command "$2" || return 1
  case $1:$2 in
    containerd:crictl | crio:crictl) with_timeout 5 crictl --runtime-endpoint "unix://$endpoint" version ;;
    containerd:ctr) with_timeout 5 ctr --address "$endpoint" version ;;
    docker:docker) with_timeout 5 docker -H "unix://$endpoint" version ;;
    *) return 1 ;;
  esac >/dev/null 2>&1
}

# Saves $clients: UNIT:CLIENT for each runtime that answers now, and so must answer after its restart.
find_clients() {
  clients=
  for entry in $restarts; do
    for client in crictl ctr docker; do
      if runtime_answers "${entry%:*}" "$client"; then clients="$clients ${entry%:*}:$client" && break; fi
    done
  done
  save clients "$clients"
}

# is_up EARLIER-PID
is_up() {
  find_main_pid "$unit"
  [ "$main_pid" != 0 ] && [ "$main_pid" != "$1" ] && systemctl is-active "$unit" >/dev/null 2>&1 || return 1
  for client in $clients; do
    [ "${client%:*}" != "$unit" ] || runtime_answers "$unit" "${client#*:}" || return 1
  done
}

run_restart_command() (eval "$restart_command")

# systemd refuses to start a unit that has started too often, which for Docker is three times a minute. All are
# cleared at once, because one restart may take another unit along.
reset_start_limits() {
  for entry in $restarts; do with_timeout 5 systemctl reset-failed "${entry%:*}" >/dev/null 2>&1; done
}

# The earlier process is gone, so any listener is the new one's.
await_kubelet() {
  own_command=$restart_command restart_command=: socket=''
  restart_kubelet
  set -- $?
  restart_command=$own_command
  return "$1"
}

open_log() {
  log=$store/restart.log
  { true >"$log"; } 2>/dev/null || log=/dev/null
}

reload_systemd() {
  unit=systemd
  open_log
  with_timeout "$timeout" systemctl daemon-reload >"$log" 2>&1 || { trouble='reload-failed' && return 1; }
}

# restart_unit EARLIER-PID
restart_unit() {
  find_main_pid "$unit"
  # A unit that systemd restarted along with another is not restarted twice.
  restarted_already=
  [ "$main_pid" = "$1" ] || [ "$main_pid" = 0 ] || restarted_already=1
  if [ "$unit" = kubelet ] && [ -n "$serving" ]; then
    if [ -n "$restarted_already" ]; then await_kubelet; else find_listener; restart_kubelet; fi
    return
  fi
  read_clock
  deadline=$((now + timeout)) seen=''
  open_log
  if [ -z "$restarted_already" ]; then
    if [ "$unit" = kubelet ]; then with_timeout "$timeout" run_restart_command; else with_timeout "$timeout" systemctl restart "$unit"; fi >"$log" 2>&1 ||
      { trouble=restart-failed && return 1; }
  fi
  while [ "$now" -le "$deadline" ] || [ -n "$seen" ]; do
    if is_up "$1"; then
      # Twice, because a service may start and then exit.
      [ "$main_pid" != "$seen" ] || return 0
      [ "$now" -le "$deadline" ] || break
      seen=$main_pid
    else
      seen=
    fi
    pause 0.2
    read_clock
  done
  trouble='unit-not-back'
  return 1
}

# has_setting with|without
has_setting() {
  find_main_pid "$unit"
  parse_setting "$(proxy_variables_of "$main_pid")"
  if [ "$1" = without ]; then [ -z "$from_certlet" ]; else [ "$setting" = "$env_setting" ]; fi ||
    { trouble=setting-ignored && return 1; }
}

# activate_proxy with|without
activate_proxy() {
  [ -z "$reload" ] || reload_systemd || return 1
  [ -n "$restarts" ] || save staged 1
  read_env_file
  reset_start_limits
  for entry in $restarts; do
    unit=${entry%:*}
    restart_unit "${entry#*:}" && has_setting "$1" || return 1
  done
}

# Restarts only the units that have lost their first process, or are about to. A failure does not stop the others.
reactivate_proxy() {
  [ -z "$reload" ] || reload_systemd
  reset_start_limits
  again='' not_back=''
  for entry in $restarts; do
    find_main_pid "${entry%:*}"
    if [ "$main_pid" != "${entry#*:}" ] || ! systemctl is-active "${entry%:*}" >/dev/null 2>&1; then
      again="$again ${entry%:*}:$main_pid"
    fi
  done
  save restarted "$again"
  for entry in $again; do
    unit=${entry%:*}
    restart_unit "${entry#*:}" || not_back=${not_back:-$unit}
  done
  unit=$not_back
  [ -z "$not_back" ]
}
