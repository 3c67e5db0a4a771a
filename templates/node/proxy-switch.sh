# The one way in which the proxy's files change. $writes, $removals and $additions hold paths; $restarts holds UNIT:PID.

drop_drafts() { for path in $paths; do name_spares "$path" && rm -f "$new"; done; }

drop_backups() { for path in $paths; do name_spares "$path" && rm -f "$old" || return 1; done; }

write_record() {
  [ -n "$restarts" ] || return 0
  printf '%s\n' 1 "$restarts" "$serving" "$reload" "$writes" "$removals" "$additions" >"$record" && sync_files "$record"
} 2>/dev/null

read_record() {
  [ -f "$record" ] || { writes='' removals='' additions='' restarts='' reload='' && return; }
  { read -r _; read -r restarts; read -r serving; read -r reload; read -r writes; read -r removals; read -r additions; } <"$record"
}

# What is replaced stays as a second link, so that going back needs no room on the disk.
draft() {
  name_spares "$1"
  case $1 in
    "$env_file") content=$env_text mask=077 ;;
    *.conf) content=$drop_in_text mask=022 ;;
    *) content=$ca_text mask=022 ;;
  esac
  ! in_list "${1%/*}" "$own_folders" || content=$content$newline$folder_note
  # The agent keeps its state there, and would make the folder so too.
  case $1 in "${env_file%/*}"/*) mkdir -p "$root/etc" && (umask 077 && mkdir -p "$root${env_file%/*}") || return 1 ;; esac
  mkdir -p "$root${1%/*}" && (umask "$mask" && echo "$content" >"$new") && [ "$(cat "$new")" = "$content" ] || return 1
  [ ! -e "$root$1" ] || ln "$root$1" "$old" || return 1
  sync_files "$new"
}

replace_files() {
  for path in $writes; do name_spares "$path" && mv -f "$new" "$root$path" && sync_files "$root${path%/*}" || return 1; done
  for path in $removals; do name_spares "$path" && mv -f "$root$path" "$old" && sync_files "$root${path%/*}" || return 1; done
}

put_files_back() {
  for path in $writes $removals; do
    name_spares "$path"
    if in_list "$path" "$additions"; then
      rm -f "$root$path"
    elif [ "$old" -ef "$root$path" ]; then
      rm -f "$old"
    elif [ -e "$old" ]; then
      mv -f "$old" "$root$path"
    fi || fail proxy-stuck "$path"
    [ ! -d "$root${path%/*}" ] || sync_files "$root${path%/*}"
  done
}

reload_units() {
  log=$store/restart.log unit=systemd
  { true >"$log"; } 2>/dev/null || log=/dev/null
  with_timeout "$timeout" systemctl daemon-reload >"$log" 2>&1 || { trouble='reload-failed' && return 1; }
}

# The reply waits in a variable, because a write to a dropped line must not come before the work is done.
go_back() {
  settle_seconds=0
  [ ! -f "$record" ] || { echo reverting >>"$record"; } 2>/dev/null
  # If this fails, the record and the backups stay for the next run.
  put_files_back
  [ -z "$reload" ] || reload_units
  not_back=$(trap : HUP INT PIPE TERM && restart_units_again)
  # What the subshell knew of the kubelet is lost.
  if owns_restart_record; then restarted_kubelet=1 && find_listener; fi
  rm -f "$record"
}

finish_proxy_change() {
  [ -n "$holding" ] || return 0
  drop_drafts
  for folder in $own_folders; do rmdir "$root$folder" 2>/dev/null; done
  finish_change
  # A store that was made only to hold the lock.
  [ -z "$had_store" ] && [ -z "$open" ] || return 0
  drop_unused_store ''
}

drop_unused_store() {
  for file in "$store"/*; do in_list "${file##*/}" "README format lease $1" || return 0; done
  rm -rf "$store"
}

# A node that has nothing else of certlet's keeps no note of a removal. Nor does one with a full disk keep any.
note_proxy_settings() {
  (make_store && echo "$digest" >"$store/proxy-settings") >/dev/null 2>&1 || rm -f "$store/proxy-settings"
  [ "$digest" != none ] || drop_unused_store proxy-settings
}

begin_proxy_change() {
  require_builtins
  make_store
  begin_change
  # What a restart prints is not certlet's to vouch for, and the log is not private.
  leftovers=restart.log open='' trouble='' not_back=''
  trap finish_proxy_change EXIT
}

# After a dropped connection this script is sent again, and only one of the two may do the work.
refuse_if_changed() {
  [ ! -s "$record" ] || open=1
  find_headings
  [ "$headings" = "$expected_headings" ] && [ ! -s "$record" ] || fail proxy-changed
  for entry in $restarts; do
    find_main_pid "${entry%:*}"
    [ "$main_pid" = "${entry#*:}" ] || fail proxy-changed
  done
}

switch_proxy() {
  begin_proxy_change
  refuse_if_changed
  drop_drafts
  drop_backups || fail cannot-write "${env_file%/*}"
  for target in $writes; do draft "$target" || { drop_backups; fail cannot-write "${target%/*}"; }; done
  # A removal must work on a full disk too.
  write_record || { rm -f "$record"; [ -z "$writes" ]; } || { drop_backups; fail cannot-write "${env_file%/*}"; }
  find_clients
  take_lease
  replace_files || { target=$path && put_files_back; rm -f "$record"; fail cannot-write "${target%/*}"; }
  if { [ -z "$reload" ] || reload_units; } && restart_units; then
    if [ -n "$restarts" ]; then result=restarted open=1; else result=installed && drop_backups; fi
    # shellcheck disable=SC2086
    undo_if_unsettled undo_recorded_proxy $watched_units
  else
    first_trouble=$trouble first_unit=$unit first_log=$(redact <"$log") result=reverted
    go_back
  fi
  emit result "$result"
  [ "$result" = reverted ] || return 0
  emit trouble "$first_trouble"
  emit unit "$first_unit"
  emit restart-log "$first_log"
  printf '%s' "$not_back"
}

resume_proxy() {
  begin_proxy_change
  open=1
  take_lease
}

undo_proxy() {
  begin_proxy_change
  [ -z "$from_record" ] || read_record
  find_clients
  go_back
  printf '%s' "$not_back"
}

# The node's own undo comes too late once the record is gone.
undo_recorded_proxy() { from_record=1 && undo_proxy; }

# Once a change is proven, the earlier password has no reason to stay.
conclude_proxy() {
  begin_proxy_change
  rm -f "$record" && drop_backups || fail cannot-write "${env_file%/*}"
}
