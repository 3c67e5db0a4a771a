# Watches what a change restarted. Under Restart=always, a unit that keeps dying looks well most of the time.
# Uses: last-restart process

# find_instance UNIT sets $instance to a unique name for its process; empty if it has none.
# The kubelet is known by its listening socket, which needs no systemd and so suits any restart command.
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

# The operator's watch, for $seconds of the settling time. $is_last is set if no more follow.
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
  # If this run ends here, a later one must know that certlet's restart is the cause.
  [ "$exited" != kubelet ] || read_restart_record || record_restart unsettled
  emit exited "$exited"
}
