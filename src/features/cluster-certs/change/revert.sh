# Puts the earlier files into effect, once a revert has restored them.

# holds_other_login LEAF IS_FIRST: whether a process holds another login than the revert has left in the file.
holds_other_login() {
  in_list "$1" "$replaced" || return 1
  if in_list "$1" "$kept"; then [ -n "$2" ]; else [ -z "$2" ]; fi
}

# holds_other_cas COMPONENT IS_FIRST. An expired CA is not put back, so the first process may hold one that is gone.
holds_other_cas() {
  in_list "$1" "${ca_restarts-}" && { [ -z "$2" ] || [ -n "$kept" ]; } || return 1
  # A member that works is not worth the quorum.
  [ "$1" != etcd ] || [ -z "${keeps_quorum-}" ] || ! (run_probe before_healthy_etcd) || await_spare_quorum
}

activate_earlier_files() {
  start_clock
  forced_to_reload='' has_ended_back_off='' is_repair=''
  for entry in etcd:none api:none scheduler:scheduler.conf controller:controller-manager.conf; do
    find_component "${entry%:*}" || continue
    is_first=
    ! in_list "${entry%:*}=$host_pid" "$first_processes" || is_first=1
    holds_other_login "${entry#*:}" "$is_first" || holds_other_cas "${entry%:*}" "$is_first" || continue
    restart_component "${entry%:*}" || return
  done
  if in_list kubelet "$to_restart"; then reactivate_kubelet || return; fi
  # shellcheck disable=SC2086
  await_probes before "$(only_required $before_probes)" "$start_seconds"
}

reactivate_kubelet() {
  if in_list kubelet.conf "$kept" || holds_other_cas kubelet 1; then
    restart_kubelet_now || was_kubelet_down
  else
    was_kubelet_down || restart_kubelet_again
  fi
}
