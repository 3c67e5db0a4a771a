# Restarts units in order, and waits until each is back. On failure, sets $trouble and $unit.

# answers UNIT CLIENT
answers() {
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

# Sets $clients to UNIT:CLIENT for each runtime that answers now, and so must answer again.
find_clients() {
  clients=
  for entry in $restarts; do
    for client in crictl ctr docker; do
      if answers "${entry%:*}" "$client"; then clients="$clients ${entry%:*}:$client" && break; fi
    done
  done
}

is_up() {
  find_main_pid "$unit"
  [ "$main_pid" != 0 ] && [ "$main_pid" != "$1" ] && systemctl is-active "$unit" >/dev/null 2>&1 || return 1
  for client in $clients; do
    [ "${client%:*}" != "$unit" ] || answers "$unit" "${client#*:}" || return 1
  done
}

by_restart_command() (eval "$restart_command")

# systemd refuses to start a unit that has started too often, which for Docker is three times a minute. All are
# cleared at once, because one restart may take another unit along.
forget_starts() {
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

# restart_unit THE PID THAT IS TO GO
restart_unit() {
  find_main_pid "$unit"
  # One that another's restart took along is not restarted twice.
  taken_along=
  [ "$main_pid" = "$1" ] || [ "$main_pid" = 0 ] || taken_along=1
  if [ "$unit" = kubelet ] && [ -n "$serving" ]; then
    if [ -n "$taken_along" ]; then await_kubelet; else find_listener; restart_kubelet; fi
    return
  fi
  read_clock
  deadline=$((now + timeout)) seen='' log=$store/restart.log
  { true >"$log"; } 2>/dev/null || log=/dev/null
  if [ -z "$taken_along" ]; then
    if [ "$unit" = kubelet ]; then with_timeout "$timeout" by_restart_command; else with_timeout "$timeout" systemctl restart "$unit"; fi >"$log" 2>&1 ||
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

took_setting() {
  find_main_pid "$unit"
  read_setting "$(proxy_variables_of "$main_pid")"
  if [ -n "$removing" ]; then [ -z "$from_certlet" ]; else [ "$setting" = "$file_setting" ]; fi ||
    { trouble=setting-ignored && return 1; }
}

restart_units() {
  read_env_file
  forget_starts
  for entry in $restarts; do
    unit=${entry%:*}
    restart_unit "${entry#*:}" && took_setting || return 1
  done
}

# Restarts those that no longer have their first process, or are about to lose it. One that fails does not stop the rest.
restart_units_again() {
  forget_starts
  again=
  for entry in $restarts; do
    find_main_pid "${entry%:*}"
    if [ "$main_pid" != "${entry#*:}" ] || ! systemctl is-active "${entry%:*}" >/dev/null 2>&1; then
      again="$again ${entry%:*}:$main_pid"
    fi
  done
  for entry in $again; do
    unit=${entry%:*}
    restart_unit "${entry#*:}" || emit not-back "$unit"
  done
}
