# The one way in which a node's files change. src/core/node/transaction.ts is the other end, and README describes the record.
# Each verb can be repeated with the same $id. Nothing is printed until the work is done: where the connection is gone, a
# shell may keep what it could not print and put it into the next file that it writes.
# Uses: lock store files watch

# --- The record

# read_record KIND sets $record, and $recorded_state, $recorded_id, $recorded_files and $recorded_values.
read_record() {
  record=$store/transaction-$1 recorded_state='' recorded_id='' recorded_files='' recorded_values=''
  [ -f "$record" ] || return 0
  {
    read -r version recorded_state recorded_id || { recorded_state='' recorded_id='' && return; }
    [ "$version" = 1 ] || fail newer-format "$version"
    while IFS= read -r line; do
      case $line in
        'file '*) recorded_files=$recorded_files${line#* }$newline ;;
        'value '*) recorded_values=$recorded_values${line#* }$newline ;;
      esac
    done
  } <"$record"
}

# append_lines PREFIX LINES adds to $record_text.
append_lines() {
  while [ -n "$2" ]; do
    record_text="$record_text$1 ${2%%"$newline"*}$newline"
    set -- "$1" "${2#*"$newline"}"
  done
}

write_record() {
  state=$1 record_text="$1          "
  record_text="1 ${record_text%"${record_text#??????????}"} $id$newline"
  append_lines file "$files"
  append_lines value "$values"
  write_verified "$record" 022 "$record_text" && is_recorded=1 && return
  is_recorded=
  rm -f "$record"
  return 1
}

# The state is overwritten in place, which needs no free space.
set_state() {
  state=$1
  [ -z "$is_recorded" ] || { printf '1 %-10s' "$1" 1<>"$record"; } 2>/dev/null
}

# save NAME VALUE sets a variable that later verbs and the operator get too. It takes one line, and no secret.
save() {
  set -- "$1" "${2%%"$newline"*}"
  eval "$1=\$2"
  values="$values$1 $2$newline"
  [ -z "$is_recorded" ] || { printf 'value %s %s\n' "$1" "$2" >>"$record"; } 2>/dev/null
}

load_values() {
  staged='' activated='' created='' cause=''
  while [ -n "$1" ]; do
    line=${1%%"$newline"*}
    set -- "${1#*"$newline"}"
    case ${line%% *} in '' | *[!a-z_]*) ;; *) eval "${line%% *}=\${line#* }" ;; esac
  done
}

# --- The lifecycle

# Takes the lock, and sets $state; it is empty for a transaction that the node does not know.
open_transaction() {
  [ -s "$store/format" ] || make_store
  lock_node
  trap close_transaction EXIT
  state='' is_recorded='' is_refused=1 trouble='' unit='' output='' log='' stuck='' restarted_kubelet='' last_good=''
  read_record "$kind"
  # The lease must not keep a run from ending its own transaction.
  [ "$recorded_id" = "$id" ] && [ -z "$resuming" ] || respect_lease
  if [ "$recorded_id" = "$id" ]; then
    state=$recorded_state files=$recorded_files values=$recorded_values is_recorded=1
  elif [ -n "$assumed_state" ]; then
    write_record "$assumed_state" 2>/dev/null
  fi
  load_values "$values"
}

close_transaction() {
  for_each_file finish
  eval "$clean_up"
  # With no settling time to come, a kubelet that is back has settled.
  if [ -n "$restarted_kubelet" ] && [ -n "$socket" ] && [ -z "$is_watchdog" ] && [ "$settle_seconds" = 0 ]; then
    leftovers="$leftovers restart"
  fi
  unlock_node
  case $state in
    '' | confirmed) remove_unused_store '' ;;
    # The record of a revert stays until the operator has seen it.
    reverted) [ -z "$is_refused$acknowledged" ] || remove_unused_store '' ;;
  esac
}

# For a disk that refuses a write, once the node is as it was.
refuse_write() {
  save cause cannot-write
  set_state reverted
  fail cannot-write "$1"
}

# Drafts every file, and changes nothing that is in use.
stage_transaction() {
  [ -n "$replaces_unfinished" ] || [ "$recorded_state" = confirming ] || ! is_unfinished "$record" || fail "$conflict"
  eval "$expect" || fail "$conflict"
  # The transaction that this one replaces counts as confirmed. One that stopped halfway keeps its backups.
  case $recorded_state in preparing | applied | confirming) remove_backups "$recorded_files" ;; esac
  to_sync=
  write_record preparing || [ -n "$works_on_full_disk" ] || refuse_write "$pki_dir/certlet"
  for_each_file stage || refuse_write "$file_folder"
  set_state applying || refuse_write "$pki_dir/certlet"
  sync_listed "$to_sync${is_recorded:+$record$newline}$store"
}

mark_applied() {
  [ -n "$staged" ] || save activated 1
  if [ -n "$staged" ] || [ "$settle_seconds" = 0 ]; then
    set_state applied
  else
    save_instances
    set_state applied
    revert_if_unsettled
  fi
}

run_transaction() {
  stage_transaction
  take_lease
  if ! for_each_file switch; then
    unwritable=$file_folder
    save cause cannot-write
    set_state reverting
    restore_files && refuse_write "$unwritable"
  elif [ -n "$staged" ] || { eval "$activate" && eval "$check"; }; then
    mark_applied
  else
    save cause "${trouble:-failed}"
    save cause_unit "$unit"
    [ -n "$output" ] || [ ! -s "$log" ] || output=$("${log_filter:-cat}" <"$log")
    revert_transaction
  fi
}

# If a file cannot be put back, the state stays "reverting", and every backup stays.
restore_files() { for_each_file restore || { stuck=$file_path$newline$file_backup && return 1; }; }

# The one undo: for a failed check, a script that died, the node's own watch, the operator and a later run.
revert_transaction() {
  [ "$state" != applied ] || for_each_file guard || fail "$conflict"
  [ -n "$cause" ] || save cause interrupted
  settle_seconds=0 cause_output=$output
  if [ "$state" != preparing ]; then
    eval "$before_revert"
    set_state reverting
    restore_files || return
    trouble='' unit=''
    [ -n "$staged" ] || eval "$reactivate" || { save revert_trouble "${trouble:-failed}"; save revert_unit "$unit"; }
    [ -n "$staged" ] || save_instances
  fi
  output=$cause_output
  set_state reverted
}

confirm_transaction() {
  set_state confirming
  # After a power cut, the record must not ask for a revert whose backups are gone.
  [ -z "$is_recorded" ] || sync_files "$record"
  remove_backups "$files" || fail cannot-write "$file_folder"
  set_state confirmed
}

save_instances() {
  in_list kubelet "$watch" || watch="$watch${restarted_kubelet:+ kubelet}"
  # shellcheck disable=SC2086
  find_instances $watch
  save instances "$instances"
}

# The reply comes last, so that a verb whose script dies while it cleans up is sent again.
end_verb() {
  is_refused=
  trap - EXIT
  close_transaction
  emit state "$state"
  emit values "$values"
  emit output "$output"
  [ -z "$stuck" ] || emit stuck "$stuck"
  [ -n "$is_recorded" ] || section unrecorded
}

# --- The node's own watch

# It ends with the transaction, or once another change has restarted the kubelet.
is_watch_needed() {
  read_first_word "$record" && [ "$rest" = "applied    $id" ] || return 1
  ! in_list kubelet "$watch" || owns_restart_record
}

# An operator who is still there sees the same, and reverts with a proof. Its own proof may take it a timeout.
await_operator() {
  read_clock
  given_up_at=$((now + 2 * timeout))
  while is_watch_needed || exit; do
    [ "$now" -lt "$given_up_at" ] && { [ -z "$session" ] || is_alive "$session"; } || return 0
    sleep 1
    read_clock
  done
}

# Outlives this script. Reverts if a unit exits within $settle_seconds and the operator does not act.
revert_if_unsettled() {
  [ -n "$instances" ] && is_watch_needed || return 0
  (
    # SIGTERM does end it: a unit that stops for a shutdown has not failed.
    trap - EXIT TERM
    trap : HUP PIPE
    read_clock
    settled_at=$((now + settle_seconds))
    while is_watch_needed && ! find_exited; do
      sleep 1
      read_clock
      [ "$now" -lt "$settled_at" ] || { owns_restart_record && rm -f "$store/restart"; exit; }
    done
    await_operator
    self=$(exec sh -c 'echo $PPID') is_watchdog=1
    open_transaction
    is_refused=
    is_watch_needed || exit
    save cause exited
    save cause_unit "$exited"
    revert_transaction
    [ -z "$restarted_kubelet" ] || [ -z "$socket" ] || record_restart undone
  ) </dev/null >/dev/null 2>&1 &
}

# --- The verbs

transaction_apply() {
  open_transaction
  case $resuming:$state in
    1:) fail "$conflict" ;;
    1:applying | 1:applied | 1:reverting) eval "$expect" || fail "$conflict" ;;
  esac
  case $state in
    '') run_transaction ;;
    # This script holds the lock, so the one that began the transaction has died, or could not revert it.
    preparing | applying | reverting) revert_transaction ;;
    applied) leased_to_another || take_lease ;;
    confirming) confirm_transaction ;;
  esac
  end_verb
}

transaction_revert() {
  open_transaction
  case $state in
    '' | confirming | confirmed) files='' && fail "$conflict" ;;
    reverted) ;;
    *) leased_to_another || take_lease; revert_transaction ;;
  esac
  end_verb
}

transaction_confirm() {
  open_transaction
  case $state in
    # An earlier confirm has removed the record along with an unused store.
    '') files='' state=confirmed ;;
    applied | confirming) confirm_transaction ;;
  esac
  end_verb
}

# transaction_status KIND, for a script that reads facts. It changes nothing.
transaction_status() {
  read_record "$1"
  emit 'transaction id' "$recorded_id"
  emit 'transaction state' "$recorded_state"
  emit 'transaction values' "$recorded_values"
}
