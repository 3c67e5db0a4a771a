# The steps of a transaction that gives the API server another manifest. It needs inspect.sh.

known_logs='' gone_at='' closed_at=''

# expect_manifest TEXT…: the manifest must be one of these.
expect_manifest() {
  read_file "$manifest" || return 1
  for expected; do [ "$text" != "$expected" ] || return 0; done
  return 1
}

# The kubelet opens a log for each start of a container, however brief. Counts the new ones in $starts.
count_starts() {
  for file in "$root"/var/log/pods/kube-system_kube-apiserver-*/kube-apiserver/*.log; do
    [ -f "$file" ] || continue
    case $known_logs in *"$file$newline"*) continue ;; esac
    [ -z "$api_log" ] || crash_message=$(tail -n 1 "$api_log" 2>/dev/null)
    known_logs=$known_logs$file$newline starts=$((starts + 1)) api_log=$file
  done
}

# Call just before the manifest changes. Sets $api_pid, and $is_ready.
observe_api_server() {
  is_ready=
  if https_get "$api_address" /readyz; then is_ready=1 && await_kubelet_startup kube-apiserver; fi
  find_api_server
  count_starts
  starts=0 api_log='' crash_message=''
}

save_first_api_server() {
  observe_api_server
  save first_pid "$api_pid"
  save was_ready "$is_ready"
}

# end_closed_api_server OLD_PID. An API server that was told to stop closes its port, and then waits out its grace
# period for clients that watch. Requests in flight get two seconds.
end_closed_api_server() {
  [ -n "$end_early" ] && [ -z "$http_status" ] && [ -n "$1" ] && [ "$api_pid" = "$1" ] || { closed_at='' && return; }
  closed_at=${closed_at:-$now}
  [ $((now - closed_at)) -le 2 ] || "${root:+$root/bin/}kill" -KILL "$1" 2>/dev/null
}

# await_api_server CA_FILE OLD_PID SECONDS: waits until another process than OLD_PID has this CA file and is ready. The
# old one looks healthy for a while, so its answers do not count. If none appears in SECONDS, restarts the kubelet.
await_api_server() {
  read_clock
  api_deadline=$((now + api_timeout)) restart_at=$((now + $3)) appeared='' poll_seconds=0.1 may_restart=$may_restart_kubelet
  while [ "$now" -le "$api_deadline" ] && [ "$starts" -lt 3 ]; do
    count_starts
    is_new=
    if find_api_server && [ "$api_pid" != "$2" ] && [ "$api_ca_file" = "$1" ]; then is_new=1; fi
    [ -z "$is_new$api_log" ] || appeared=1
    if ! https_get "$api_address" /readyz; then
      gone_at=${gone_at:-$now}
      end_closed_api_server "$2"
    elif [ -n "$is_new" ]; then
      read_clock
      save away_seconds $((now - ${gone_at:-$now}))
      return 0
    fi
    # A kubelet that has not reached the API since it started replaces no static pod until it is restarted.
    if [ -z "$appeared" ] && [ -n "$may_restart" ] && [ "$now" -ge "$restart_at" ]; then
      may_restart=
      save kubelet_restarted 1
      find_listener
      restart_kubelet
    fi
    pause "$poll_seconds"
    poll_seconds=0.5
    read_clock
  done
  trouble=not-replaced log=''
  [ -z "$appeared" ] || trouble=not-ready
  [ "$starts" -lt 3 ] || trouble=crashing
  # The newest container may not have logged its error yet.
  output=${crash_message:-$([ -z "$api_log" ] || tail -n 1 "$api_log" 2>/dev/null)}
  return 1
}

# await_new_api_server CA_FILE
await_new_api_server() {
  if await_api_server "$1" "$first_pid" "$replacement_seconds"; then
    save has_started 1
  elif [ -n "$keep_if_still_down" ] && [ -z "$was_ready" ]; then
    save staged 1
  else
    return 1
  fi
}

# The first process may never have gone, and a revert that is repeated may find the earlier one back already.
save_failed_api_server() {
  observe_api_server
  read_file "$root$manifest_backup" && ! expect_manifest "$text" || return 0
  [ "$api_pid" = "$first_pid" ] || save failed_pid "$api_pid"
}

# await_earlier_api_server CA_FILE
await_earlier_api_server() {
  [ -n "$was_ready$has_started$resuming" ] || return 0
  # A kubelet that was restarted while the API was away must be restarted again.
  [ -z "$kubelet_restarted" ] || find_api_server || replacement_seconds=0
  await_api_server "$1" "$failed_pid" "$replacement_seconds"
}

# rewrite_replaced_flag CA_FILE, for the revert of a `trust remove` that kept no backup of this file.
rewrite_replaced_flag() { [ -z "$1" ] || write_verified "$store/api-server-flag" 022 "$1$newline"; }

# remove_stale_backups BUNDLE_BACKUP. They may be from an earlier change, which this one has replaced.
remove_stale_backups() { [ "$state $recorded_id" != "confirmed $id" ] || rm -f "$root$manifest_backup" "$root$1"; }
