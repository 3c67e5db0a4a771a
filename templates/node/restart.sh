# Uses: last-restart

# Restarts the kubelet, and waits for a new socket on its port. Call find_listener first. On failure, sets $trouble.
restart_kubelet() {
  old_socket=$socket restarted_kubelet=1
  record_restart unsettled
  # A miss costs a walk of the kernel's whole table, so at first only the table that held the port is read.
  known_table=${socket:+$table}
  log=$store/restart.log
  { true >"$log"; } 2>/dev/null || log=/dev/null
  (eval "$restart_command") </dev/null >"$log" 2>&1 &
  restarting=$!
  read_clock
  deadline=$((now + timeout)) seen='' delay=0.1
  while [ "$now" -le "$deadline" ]; do
    pause "$delay"
    read_clock
    case $delay in 0.1) delay=0.2 ;; 0.2) delay=0.3 ;; *) delay=0.5 known_table='' ;; esac
    if [ -n "$restarting" ]; then
      ! kill -0 "$restarting" 2>/dev/null || continue
      wait "$restarting" || { find_listener; trouble=restart-failed && return 1; }
      restarting=
    fi
    find_listener "$known_table" && [ "$socket" != "$old_socket" ] || continue
    # Twice, because a kubelet may open its port before it reads the pair, and then exit.
    [ "$socket" != "$seen" ] || { record_restart unsettled; return 0; }
    seen=$socket delay=0.1
    [ "$now" -lt "$deadline" ] || deadline=$((now + 1))
  done
  trouble=port-not-back
  if [ -n "$restarting" ]; then
    kill "$restarting" 2>/dev/null
    trouble=restart-hung
  elif [ -n "$socket" ] && [ "$socket" = "$old_socket" ]; then
    trouble=not-restarted
  fi
  return 1
}

# Before a transaction changes anything, for restart_kubelet_again.
save_kubelet_socket() {
  find_listener
  save socket_before "$boot:$socket"
}

# After a revert. A kubelet that still has its first socket never saw the change.
restart_kubelet_again() {
  if find_listener && [ "$boot:$socket" = "$socket_before" ]; then
    ! owns_restart_record || restarted_kubelet=1
    return 0
  fi
  restart_kubelet
}
