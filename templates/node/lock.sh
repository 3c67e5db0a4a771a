# Two things keep runs apart. The lock covers one command that changes the node. The lease covers the time after it,
# while that run proves the node and lets it settle, and lasts as long as that run's connection.

read_first_word /proc/sys/kernel/random/boot_id
boot=${word%%-*}
self=$$ is_watchdog=

# identify_process PID [ROOT] sets $process to a unique name for a live process, and $command and $parent.
identify_process() {
  process='' command='' parent=''
  if [ -z "${2-}" ] && [ ! -e /proc/self/stat ]; then
    kill -0 "$1" 2>/dev/null && process=$1:
    return
  fi
  [ -n "$1" ] && read_first_word "${2-}/proc/$1/stat" || return 1
  command=${rest#\(}
  command=${command%)*}
  # shellcheck disable=SC2086
  set -- "$1" ${rest##*) }
  [ "$2" != Z ] || return 1
  process=$1:${21}:$boot parent=$3
}

is_alive() { identify_process "${1%%:*}" && [ "$process" = "$1" ]; }

is_locked() { [ -L "$store/lock" ] && owner=$(readlink "$store/lock") && is_alive "$owner"; }

await_lock() {
  read_clock
  deadline=$((now + ${lock_timeout:-$timeout}))
  while is_locked; do
    [ "$now" -lt "$deadline" ] || fail busy "process ${owner%%:*} on the node"
    pause 0.1
    read_clock
  done
}

# The lock is a link: it appears with its owner in one step, and needs no free block on the disk.
take_lock() {
  identify_process "$self"
  me=$process
  for _ in 1 2 3 4 5 6 7 8 9 10; do
    if ln -s "$me" "$store/lock" 2>/dev/null || take_stale_lock; then
      holding=1
      return
    fi
    # The last holder removes a store that has no other use.
    [ -d "$store" ] || mkdir -p "$store"
    # With no inode left, a change must still be reverted. Only the log can be deleted to free one.
    [ -L "$store/lock" ] || rm -f "$store/restart.log" 2>/dev/null
    await_lock
  done
  ln -s "$me" "$store/lock" || fail cannot-write "$pki_dir/certlet"
  holding=1
}

# Only one process can make the link that is named after the dead owner, so two cannot both take over.
take_stale_lock() {
  dead=$(readlink "$store/lock") && ! is_alive "$dead" || return 1
  claim=$store/lock-after-$dead
  if ! ln -s "$me" "$claim" 2>/dev/null; then
    is_alive "$(readlink "$claim")" || rm -f "$claim"
    return 1
  fi
  [ "$(readlink "$store/lock")" = "$dead" ] && mv -f "$claim" "$store/lock" && return
  rm -f "$claim"
  return 1
}

# Sets $session to the process that lives as long as this run's connection, if there is one.
find_session() {
  session=
  if [ -n "$session_pid" ]; then
    identify_process "$session_pid" && session=$process
    return
  fi
  [ -z "$root" ] || return 0
  parent=$PPID
  while [ "${parent:-0}" -gt 1 ] && identify_process "$parent"; do
    case $command in sshd* | dropbear*) session=$process && return ;; esac
  done
}

leased_to_another() {
  [ -f "$store/lease" ] && read -r lease_run lease_session lease_end lease_owner <"$store/lease" || return 1
  read_clock
  [ "$lease_run" != "$run" ] && is_alive "$lease_session" && [ "$now" -lt "${lease_end:-0}" ]
}

# The connection of a run that has just ended takes a moment to go.
respect_lease() {
  for _ in 1 2 3 4 5 6 7 8 9 10; do
    leased_to_another || return 0
    pause 0.2
  done
  fail busy "$lease_owner"
}

# A lease also expires, because an SSH server can take hours to notice a silent link.
take_lease() {
  find_session
  [ -n "$session" ] || return 0
  read_clock
  { echo "$run $session $((now + lease_seconds)) $operator" >"$store/lease"; } 2>/dev/null
}

# Under logind's KillUserProcesses=yes, all that a login started ends with it, whatever signals it catches. In a scope
# of its own this shell is no part of the login. systemd moves it a moment after it has answered.
detach_from_login() {
  [ -z "$root$is_watchdog" ] && [ -d /run/systemd/system ] && has_command busctl || return 0
  # busctl needs the system bus, and so does logind.
  [ -S /run/dbus/system_bus_socket ] || return 0
  scope=certlet-$mark.scope
  busctl --timeout=5 call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager \
    StartTransientUnit 'ssa(sv)a(sa(sv))' "$scope" fail 1 PIDs au 1 "$self" 0 >/dev/null 2>&1 || return 0
  for _ in 1 2 3 4 5 6 7 8 9 10; do
    read_file /proc/self/cgroup
    case $text in *"$scope"*) return 0 ;; esac
    pause 0.1
  done
}

# From here the script runs to its end even if the connection drops. The signals are caught, not ignored, because the
# restart command's processes would inherit an ignored signal.
lock_node() {
  trap : HUP INT PIPE TERM
  trap unlock_node EXIT
  holding='' leftovers=''
  check_format
  detach_from_login
  take_lock
}

# One rm removes the lock and $leftovers. Those are names in the store that the script chose, so none has a space.
unlock_node() {
  [ -n "$holding" ] && cd "$store" 2>/dev/null || return 0
  # shellcheck disable=SC2086
  rm -rf $leftovers lock
}
