# Restarts a control plane's processes, which are known here as api, etcd, scheduler and controller.

# find_component COMPONENT sets $host_pid, for a static pod. The process that was inspected comes first.
find_component() {
  eval "host_pid=\$pid_$1 program=\$process_$1 own_argument=\$argument_$1"
  identify_process "$host_pid" "$root" && [ "$command" = "$program" ] && return
  find_host_process "$program" "$own_argument"
}

# A pod whose manifest has changed does not count: the kubelet ends it at once, and starts the new one later.
is_pod_down() {
  for pod in $static_pods; do [ "$pod" = "${replaced_pod-}" ] || find_component "$pod" || return 0; done
  return 1
}

note_restart() {
  in_list "$1" "$restarted" || save restarted "$restarted $1"
  read_clock
  restarted_at=$now has_restarted=1
}

signal_process() { "${root:+$root/bin/}kill" "-$1" "$2" 2>/dev/null; }

# await_exit PID SECONDS
await_exit() {
  read_clock
  exit_deadline=$((now + $2))
  while identify_process "$1" "$root"; do
    [ "$now" -le "$exit_deadline" ] || return 1
    pause 0.05
    read_clock
  done
}

# Ends a static pod's process, which the kubelet starts again; or restarts a unit.
# With SIGTERM a scheduler gives up its leadership, so that the next one need not wait for that to run out.
restart_component() {
  note_restart "$1"
  eval "component_unit=\$unit_$1 grace_seconds=\$grace_$1"
  if [ -n "$component_unit" ]; then
    find_component "$1"
    # The start of etcd's unit would block until there is a quorum.
    systemctl --no-block restart "$component_unit" >/dev/null 2>&1 &&
      await_exit "$host_pid" $((grace_seconds + timeout)) && return
  else
    find_component "$1" || return 0
    signal_process TERM "$host_pid"
    await_exit "$host_pid" "$grace_seconds" && return
    signal_process KILL "$host_pid"
    await_exit "$host_pid" "$timeout" && return
  fi
  trouble='not-ended' unit=$1
  return 1
}

restart_kubelet_now() {
  find_listener
  note_restart kubelet
  restart_kubelet
}

# A kubelet starts a container at once the first time, then after 10 s, 20 s and up to 5 minutes. Only its own restart
# ends that back-off. Since that makes pods unready for a moment, the first back-off is waited for.
end_long_back_off() {
  [ -n "$may_restart_kubelet" ] && [ -z "$has_ended_back_off" ] || return 0
  is_kubelet_stalled || return 0
  has_ended_back_off=1
  restart_kubelet_now
}

# A kubelet that has not reached the API since it started also replaces no static pod until it is restarted.
is_kubelet_stalled() {
  waited=$((now - restarted_at))
  case $failed in
    *' running_etcd'* | *' running_api'* | *' running_scheduler'*) is_back_off_long ;;
    *' replaced_controller'*) [ "$waited" -ge "$replacement_seconds" ] ;;
    *' running_controller'*) is_back_off_long ;;
    *) return 1 ;;
  esac
}

is_back_off_long() {
  [ "$waited" -ge "$back_off_seconds" ] || { [ "$waited" -ge 3 ] && reports_long_back_off; } || return 1
  is_pod_down
}

reports_long_back_off() (
  eval "$kubelet_login" && https_get "$kubelet_address" /pods && echo "$response" |
    grep -Eq 'back-off ([2-5]0s|[0-9]m[0-9]+s) restarting failed container=(etcd|kube-(apiserver|controller-manager|scheduler)) '
)

has_not_reloaded() {
  case $1:$tab$failures in api:*"${tab}trusts_api it still trusts"* | api:*"${tab}trusts_api it does not trust"*) return 0 ;; esac
  echo "$failures" | tr '\t' '\n' | grep -q "^serves_${1}[a-z_]* it shows another"
}

# Restarts a server that still shows an earlier certificate, or an API server that still has its earlier CAs.
restart_unreloaded() {
  [ $((now - activated_at)) -ge "$reload_seconds" ] || return 0
  for server in api etcd; do
    has_not_reloaded "$server" || continue
    ! in_list "$server" "$forced_to_reload" || continue
    if [ "$server" = api ] && may_api_still_reload; then
      [ "$probes_deadline" -gt $((now + 1)) ] || probes_deadline=$((now + 1))
      continue
    fi
    forced_to_reload="$forced_to_reload $server"
    if is_spared "$server"; then
      leave_unreloaded "$server"
    elif [ "$server" = api ] || etcd_can_restart; then
      restart_component "$server"
    else
      save etcd_not_restarted 1
    fi
  done
}

# A repair does not wait for that, unless it may not restart the API server.
may_api_still_reload() {
  [ $((now - activated_at)) -lt "$api_reload_seconds" ] && { [ -z "$is_repair" ] || is_spared api; }
}

# is_spared api|etcd: whether this run is unattended, and the cluster has no other such server.
is_spared() {
  [ -n "$is_unattended" ] || return 1
  if [ "$1" = api ]; then [ -z "$has_other_api" ]; else find_etcd_members && [ "$etcd_size" -eq 1 ]; fi
}

# The server keeps its earlier certificate until an operator restarts it. A revert would let all the others expire too.
leave_unreloaded() {
  still_required=
  for probe in $required; do
    case $probe in "serves_$1"*) ;; *) still_required="$still_required $probe" ;; esac
  done
  save required "$still_required"
  save not_reloaded "${not_reloaded-} $1"
}
