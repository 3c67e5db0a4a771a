# Watches what a change restarted. Under Restart=always, a unit that keeps dying looks well most of the time.
# Uses: store

# find_host_process NAME sets $host_pid. A process in another network namespace is some pod's, not this node's.
find_host_process() {
  host_pid=
  for folder in "$root"/proc/[0-9]*; do
    read_first_word "$folder/comm" && [ "$word" = "$1" ] || continue
    [ -n "$root" ] || [ "$folder/ns/net" -ef /proc/self/ns/net ] || continue
    host_pid=${folder##*/}
    return 0
  done
  return 1
}

# Sets $instance to a name for a unit's process that no later one will share; empty if it has none.
# The kubelet goes by its listening socket, which needs no systemd and so suits any restart command.
find_instance() {
  instance=
  case $1 in
    # Twice, because a read can miss a line while the kernel's table changes.
    kubelet) { find_listener || find_listener; } && instance=$boot:$socket ;;
    kube-apiserver) find_host_process kube-apiserver && identify_process "$host_pid" "$root" && instance=$process ;;
    *) identify_process "$(systemctl show "$1" -p MainPID 2>/dev/null | sed -n 's/^MainPID=//p')" "$root" && instance=$process ;;
  esac
}

# Sets $instances to UNIT=INSTANCE for each unit given. A kubelet that this transaction restarted counts from that restart.
find_instances() {
  instances=
  for watched in "$@"; do
    if [ "$watched" = kubelet ] && owns_restart_record; then
      instance=$restart_instance
    else
      find_instance "$watched"
    fi
    instances="$instances $watched=$instance"
  done
}

# Succeeds if one of $instances is gone, and sets $exited to its unit.
find_exited() {
  for entry in $instances; do
    exited=${entry%%=*} was=${entry#*=}
    case $exited in
      kubelet) find_instance kubelet ;;
      *) identify_process "${was%%:*}" "$root"; instance=$process ;;
    esac
    [ -n "$was" ] && [ "$instance" = "$was" ] || return 0
  done
  return 1
}

# The operator's watch, for $seconds of the settling time. $is_last if that ends with them.
watch_units() {
  # shellcheck disable=SC2086
  [ -n "$instances" ] || find_instances $units
  until find_exited; do
    if [ "$seconds" -le 0 ]; then
      case $is_last:$instances in 1:*kubelet=*) rm -f "$store/restart" ;; esac
      emit instances "$instances"
      return
    fi
    sleep 1
    seconds=$((seconds - 1))
  done
  # So that a later run knows whose doing it is, if this one gets no further.
  [ "$exited" != kubelet ] || read_restart_record || record_restart unsettled
  emit exited "$exited"
}

# undo_if_unsettled FUNCTION UNIT…: the node's own watch, which outlives this script. Call it last, once the kubelet is
# back. If a unit exits within $settle_seconds and the operator does not act, FUNCTION runs as a change of its own.
undo_if_unsettled() {
  [ "${settle_seconds:-0}" -gt 0 ] && owns_restart_record || return 0
  undo=$1
  shift
  find_instances "$@"
  (
    # SIGTERM does end it: a kubelet that stops for a shutdown has not failed.
    trap - EXIT TERM
    trap : HUP PIPE
    read_clock
    settled_at=$((now + settle_seconds))
    while owns_restart_record && ! find_exited; do
      sleep 1
      read_clock
      [ "$now" -lt "$settled_at" ] || { owns_restart_record && rm -f "$store/restart"; exit; }
    done
    await_old_operator
    self=$(exec sh -c 'echo $PPID') alone=1 undoing=1
    "$undo"
    [ -z "$socket" ] || record_restart undone
  ) </dev/null >/dev/null 2>&1 &
}

# An operator who is there sees the same, and undoes the change with a proof. Its own proof may take it a timeout.
await_old_operator() {
  read_clock
  given_up_at=$((now + 2 * timeout))
  while owns_restart_record || exit; do
    [ "$now" -lt "$given_up_at" ] && { [ -z "$session" ] || is_alive "$session"; } || return 0
    sleep 1
    read_clock
  done
}
