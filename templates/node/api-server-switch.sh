# The one way in which the API server's manifest changes.

new_manifest=${old_manifest%old}new

# A kubelet whose static pod changes before it has mounted that pod's volumes stalls for two minutes.
# Once it probes the pod, it is past that; and to answer at all, it must have reached the API.
await_adoption() {
  find_listener
  find_kubelet >/dev/null
  [ -n "$pid" ] && find_start "$pid" || return 0
  read_clock
  born=$((now - $(date +%s) + started))
  while [ "$born" -le "$now" ] && [ $((now - born)) -lt 60 ]; do
    if [ $((now - born)) -ge 8 ] && fetch "$kubelet_address" /metrics/probes; then
      case $answer in *'pod="kube-apiserver-'*) return 0 ;; esac
    fi
    pause 1
    read_clock
  done
}

# The kubelet opens a log for each start of a container, however brief. Counts new ones in $starts.
count_starts() {
  for file in "$root"/var/log/pods/kube-system_kube-apiserver-*/kube-apiserver/*.log; do
    [ -f "$file" ] || continue
    case $known_logs in *"$file$newline"*) continue ;; esac
    [ -z "$api_log" ] || dying_words=$(tail -n 1 "$api_log" 2>/dev/null)
    known_logs=$known_logs$file$newline starts=$((starts + 1)) api_log=$file
  done
}

note_api_server() {
  find_api_server
  old_pid=$api_pid
  count_starts
  starts=0 api_log='' dying_words=''
}

# await_api_server FLAG PATIENCE: waits until a new process that has this CA file is ready. The old one looks healthy
# for a while, so its answers count for nothing. On failure, sets $api_trouble.
await_api_server() {
  read_clock
  api_deadline=$((now + api_timeout)) nudge_at=$((now + $2)) nudged='' appeared=''
  while [ "$now" -le "$api_deadline" ]; do
    count_starts
    is_new=
    if find_api_server && [ "$api_pid" != "$old_pid" ] && [ "$api_flag" = "$1" ]; then is_new=1; fi
    [ -z "$is_new$api_log" ] || appeared=1
    if ! fetch "$api_address" /readyz; then
      gone_at=${gone_at:-$now}
    elif [ -n "$is_new" ]; then
      read_clock
      away=$((now - ${gone_at:-$now}))
      return 0
    fi
    [ "$starts" -lt 3 ] || { api_trouble=crashing && return 1; }
    # A kubelet that has not reached the API since it started replaces no static pod until it is restarted.
    if [ -z "$appeared$nudged" ] && [ "$now" -ge "$nudge_at" ] && [ -n "$restart_command" ]; then
      nudged=1 kubelet_restarted=1
      find_listener
      restart_kubelet
    fi
    pause 0.5
    read_clock
  done
  api_trouble=not-replaced
  [ -z "$appeared" ] || api_trouble=not-ready
  return 1
}

drop_backups() { rm -f "$old_manifest" "$old_bundle"; }

# What is replaced stays as a second link until the change is proven, so that going back needs no room on the disk.
write_drafts() {
  rm -f "$new_manifest"
  cp -p "$manifest" "$new_manifest" && write_verified "$new_manifest" 077 "$wanted" && sync_files "$new_manifest" || return 1
  drop_backups
  # This also shows that both folders are on one file system, where mv is one step.
  ln "$manifest" "$old_manifest" || return 1
  [ -z "$bundle" ] || [ ! -e "$api_bundle" ] || ln "$api_bundle" "$old_bundle"
}

# A backup that cannot be moved back stays, for a later run.
move_back() {
  note_api_server
  [ ! -e "$old_bundle" ] || [ "$old_bundle" -ef "$api_bundle" ] || mv -f "$old_bundle" "$api_bundle" || return 1
  mv -f "$old_manifest" "$manifest" || return 1
  drop_backups
  sync_files "${manifest%/*}"
}

put_back() {
  first_trouble=$api_trouble
  # A container that has only just started has not yet said what is wrong.
  last_words=${dying_words:-$([ -z "$api_log" ] || tail -n 1 "$api_log" 2>/dev/null)}
  move_back || return 1
  # The first process may never have gone.
  [ "$old_pid" != "$first_pid" ] || old_pid=
  # A kubelet that was restarted while the API was away needs that once more.
  [ -z "$nudged" ] || [ -n "$api_pid" ] || patience=0
  [ -z "$was_ready" ] || await_api_server "$first_flag" "$patience"
  api_trouble=$first_trouble
}

begin_api_server_change() {
  make_store
  begin_change
  take_lease
  find_api_bundles
  trap clean_up EXIT
  was_ready='' known_logs='' api_log='' starts=0 gone_at='' away='' kubelet_restarted='' last_words='' api_trouble=''
  if fetch "$api_address" /readyz; then was_ready=1 && await_adoption; fi
  read_file "$manifest" && [ "$text" = "$expected" ] || fail manifest-changed
  [ -z "$replaced_flag" ] || { read_file "$store/api-server-flag" && [ "$text" = "$replaced_flag$newline" ]; } ||
    replace_file "$store/api-server-flag" 022 "$replaced_flag$newline"
}

# While the manifest is its own backup, nothing has restarted, and only the bundle may have changed.
clean_up() {
  rm -f "$new_manifest"
  if [ "$old_manifest" -ef "$manifest" ]; then
    [ ! -e "$old_bundle" ] || [ "$old_bundle" -ef "$api_bundle" ] || mv -f "$old_bundle" "$api_bundle" && drop_backups
  fi
  finish_change
}

# As in switch_pair, nothing is printed until the work is done.
emit_result() {
  case $1 in restarted | kept) [ -n "$replaced_flag" ] || rm -f "$store/api-server-flag" ;; esac
  emit result "$1"
  emit trouble "$api_trouble"
  emit last-words "$last_words"
  emit away "$away"
  [ -z "$kubelet_restarted" ] || section kubelet-restarted
}

switch_api_server() {
  begin_api_server_change
  write_drafts || fail cannot-write '/etc/kubernetes, or link to its manifests folder'
  [ -z "$bundle" ] || replace_file "$api_bundle" 022 "$bundle"
  note_api_server
  first_pid=$api_pid first_flag=$api_flag
  mv -f "$new_manifest" "$manifest" || fail cannot-write /etc/kubernetes/manifests
  sync_files "${manifest%/*}"
  if await_api_server "$wanted_flag" "$patience"; then
    emit_result restarted
  elif [ -n "$repairing" ] && [ -z "$was_ready" ]; then
    # What was there before did not work either.
    drop_backups
    emit_result kept
  elif put_back; then
    emit_result reverted
  else
    emit_result stuck
  fi
}

# Goes back to the backups of a change that was not proven.
restore_api_server() {
  begin_api_server_change
  read_file "$old_manifest" && [ "$text" = "$wanted" ] || fail manifest-changed
  if ! move_back; then
    emit_result stuck
  elif await_api_server "$wanted_flag" "$patience"; then
    emit_result restarted
  else
    emit_result kept
  fi
}

conclude_api_server() {
  begin_change
  find_api_bundles
  drop_backups
}
