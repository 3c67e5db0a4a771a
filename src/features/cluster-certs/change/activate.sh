# The steps of the transaction. A probe that passed before the change is in $required, and must pass after it.

afterwards_seconds=3
first_processes='' has_ended_back_off='' forced_to_reload='' is_baseline='' lacks_peers=''

take_baseline() {
  required='' restarted=''
  save_kubelet_socket
  for pod in $to_restart; do find_component "$pod" && first_processes="$first_processes $pod=$host_pid"; done
  save first_processes "$first_processes"
  is_baseline=1
  run_probes before "$before_probes"
  is_baseline=
  for probe in $before_probes; do in_list "$probe" "$failed" || required="$required $probe"; done
  save required "$required"
}

# Prints those of its arguments that are required.
only_required() { for probe; do ! in_list "$probe" "$required" || printf ' %s' "$probe"; done; }

# Before a manifest changes. The kubelet cannot check this login while the API is down.
await_kubelet_ready() (
  eval "$kubelet_login" && await_kubelet_startup kube-controller-manager
  return 0
)

# move_watches FILE…. A server watches the inode of its CA file, and turns to the new one when the old one is deleted or
# renamed. Under a hard link or a pod's mount it is never deleted, so a second name of the backup is renamed.
move_watches() {
  for watched; do
    follow_link "$watched"
    watched=$root${target%/*}/.$kind.certlet-old/${target##*/}
    ln "$watched" "$watched.a" && mv "$watched.a" "$watched.b" && rm -f "$watched.b"
  done 2>/dev/null
  return 0
}

start_clock() {
  read_clock
  activated_at=$now restarted_at=$now
}

# await_probes before|after NAMES SECONDS repeats those that fail, for so long or else until a restart has had its time.
# It fails if a required one still does. A repair also waits for those that the cluster cannot run without.
await_probes() {
  read_clock
  probes_began=$now needed_at=$now probes_deadline=$((now + $3)) failed=$2
  while run_probes "$1" "$failed" && [ -n "$failed" ]; do
    read_clock
    has_restarted=
    restart_unreloaded
    end_long_back_off
    [ -z "$has_restarted" ] || probes_deadline=$((now + start_seconds))
    [ "$now" -lt "$probes_deadline" ] && is_worth_waiting || break
    # Quick polls would take the processor from what is starting.
    if [ $((now - probes_began)) -le 2 ]; then pause 0.1; else pause 0.5; fi
  done
  trouble='' log=''
  save "failures_$1" "$failures"
  has_no_required_failure
}

is_worth_waiting() {
  [ -z "${kubelet_stays_down-}" ] || return 1
  if [ -n "$is_repair" ] && in_list healthy_etcd "$failed" && ! in_list serves_etcd_peer "$failed" && etcd_lacks_peers; then
    lacks_peers=1
    return 1
  fi
  for probe in $failed; do
    ! in_list "$probe" "$required ${is_repair:+$vital_probes}" || needed_at=$now
  done
  # The others get a moment more: they may depend on what has just come up.
  [ $((now - needed_at)) -lt "$afterwards_seconds" ]
}

has_no_required_failure() {
  [ -z "$lacks_peers" ] || return 0
  for probe in $failed; do
    in_list "$probe" "$required" || continue
    # A back-off that may not be ended says nothing against the new files, and a revert would only lengthen it.
    case $may_restart_kubelet:$tab$failures in :*"${tab}running_${probe#*_} "*) continue ;; esac
    trouble='probe-failed'
    return 1
  done
}

# The certificates are proven before anything is restarted, so that a revert seldom has to restart it again.
prove_new_files() {
  start_clock
  # shellcheck disable=SC2086
  [ -z "$reload_probes" ] || await_probes after "$(only_required $reload_probes)" "$api_reload_seconds" || return
  start_clock
  # shellcheck disable=SC2086
  await_probes after "$(only_required $certificate_probes)" "$((2 * reload_seconds))"
}

restart_processes() {
  was_pod_down=
  ! is_pod_down || was_pod_down=$may_restart_kubelet
  [ -z "$replaced_pod" ] || note_restart "$replaced_pod"
  ! in_list etcd "$to_restart" || restart_etcd || return
  ! in_list api "$to_restart" || restart_component api || return
  if in_list etcd "$to_restart" || in_list api "$to_restart"; then
    # A controller manager that starts while its API server is away exits, and meets the back-off.
    await_probes after "$(only_required running_api healthy_api)" "$start_seconds" || return
  fi
  for component in scheduler controller; do
    [ "$component" = "$replaced_pod" ] || ! in_list "$component" "$to_restart" || restart_component "$component" || return
  done
  in_list kubelet "$to_restart" || [ -n "$was_pod_down" ] || return 0
  restart_kubelet_now && return
  # A kubelet that was down before is not down because of this change.
  was_kubelet_down && save kubelet_stays_down 1
}

restart_etcd() {
  [ -z "$keeps_quorum" ] || await_spare_quorum || { trouble='quorum-at-risk' && return 1; }
  restart_component etcd && await_probes after "$(only_required running_etcd healthy_etcd)" "$start_seconds"
}

was_kubelet_down() { [ -z "${socket_before#*:}" ]; }

# prove_node NAMES
prove_node() {
  await_probes after "$1" "$start_seconds"
  set -- $?
  if [ -n "$lacks_peers" ]; then
    save missing_peers "$missing_peers"
    save lacks_peers 1
  fi
  return "$1"
}

# What prove_new_files has left.
prove_the_rest() {
  rest_probes=
  for probe in $after_probes; do
    in_list "$probe" "$certificate_probes" && in_list "$probe" "$required" || rest_probes="$rest_probes $probe"
  done
  prove_node "$rest_probes"
}

# Once this has ended on every control plane of a repair, an etcd member that does not answer is not one of them.
await_own_etcd() {
  until [ -z "$etcd_peer_address" ] || [ -n "${kubelet_stays_down-}" ] || find_etcd_members; do
    read_clock
    [ $((now - restarted_at)) -lt "$timeout" ] || return 0
    pause 0.2
  done
}

# The proof as a script of its own. It holds the lock, since it may restart something.
prove_certificates() {
  values='' is_recorded=''
  lock_node
  start_clock
  prove_node "$after_probes" || save cause "$trouble"
  [ -z "${restarted_kubelet-}" ] || [ -z "$socket" ] || leftovers=restart
  trap - EXIT
  unlock_node
  emit values "$values"
}
