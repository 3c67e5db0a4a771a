# What the store records of the kubelet's restarts, in the files "restart" and "served", and what follows from that.
# Uses: lock listener generations

# record_restart unsettled|undone. The file is there from just before a restart until that has settled. $last_good is the
# generation to go back to, if the pair changed. Neither record is worth a failure on a full disk.
record_restart() { { echo "$1 $run ${id:-$mark} ${last_good:-none} $boot:$socket" >"$store/restart"; } 2>/dev/null || :; }

read_restart_record() {
  restart_state=
  { read -r restart_state _ restart_id restart_good restart_instance <"$store/restart"; } 2>/dev/null
}

owns_restart_record() { read_restart_record && [ "$restart_id" = "$id" ]; }

# record_served GENERATION, with the socket that the kubelet has. Early versions wrote no ":watched", and no "restart".
# The second line is for find_recorded_listener.
record_served() {
  { echo "$1 $boot:$socket:watched${socket:+$newline$boot:$port_hex $socket $bound $table}" >"$store/served"; } 2>/dev/null || :
}

# Whether no run watched the kubelet stay up on the pair that it last started with.
served_is_unwatched() { read_first_word "$store/served" && [ "$rest" = "${rest%:watched}" ]; }

# find_fallback FAILING sets $fallback to the last pair on which the kubelet is known to have stayed up.
# Call find_current and find_listener first.
find_fallback() {
  fallback=$current
  if read_first_word "$store/served" && is_generation "$word"; then
    # Another socket means a restart since, and so the current pair.
    if [ -z "$socket" ] || [ "${rest%:watched}" = "$boot:$socket" ]; then fallback=$word; fi
    if [ -n "$1" ] && served_is_unwatched && find_previous "$fallback"; then fallback=$previous; fi
  fi
  read_restart_record && [ "$restart_state" = unsettled ] && is_generation "$restart_good" || return 0
  if [ -z "$socket" ] || [ "${restart_instance%:*}" = "$boot" ]; then fallback=$restart_good; fi
}

# For a kubelet whose port is closed: whether certlet's restart may be the cause, and nobody stopped it on purpose.
is_left_down() {
  if read_restart_record && [ "$restart_state" = unsettled ]; then return 0; fi
  [ -s "$store/served" ] || return 1
  case $(systemctl show kubelet -p ActiveState -p Result 2>/dev/null) in
    *ActiveState=failed* | *ActiveState=activ*) return 0 ;;
    *Result=success*) return 1 ;;
  esac
  served_is_unwatched && [ "${rest%%:*}" = "$boot" ]
}

# For a kubelet whose port is open: whether systemd has had to start it again within the last minute.
has_just_crashed() {
  read_first_word "$store/served" && [ "${rest%:watched}" != "$boot:$socket" ] || return 1
  crashes=0 started_at=0
  for property in $(systemctl show kubelet -p NRestarts -p ExecMainStartTimestampMonotonic 2>/dev/null); do
    case $property in NRestarts=*) crashes=${property#*=} ;; ExecMain*) started_at=${property#*=} ;; esac
  done
  read_clock
  [ "$crashes" -gt 0 ] && [ $((now - started_at / 1000000)) -lt 60 ]
}

# For the facts. Sets $last_good, if the kubelet's last restart failed or was not watched.
emit_last_restart() {
  last_good='' failing=''
  if [ -z "$socket" ]; then
    for file in "$root/etc/kubernetes/kubelet.conf" "$pki/kubelet-client-current.pem" "$store/served"; do
      if [ -s "$file" ]; then section joined && break; fi
    done
    if is_left_down; then failing=1 && section left-down; fi
  elif has_just_crashed; then
    failing=1 && section unsettled
  fi
  if read_restart_record; then
    case $restart_state in unsettled | undone) section "$restart_state" ;; esac
  else
    [ -n "$failing" ] && served_is_unwatched || return 0
  fi
  find_fallback "$failing"
  last_good=$fallback
  emit last-good "$last_good"
}

# Sets $previous to where a rollback leads. After a failed restart that is the last good pair, even if it is
# the current one.
find_rollback_target() {
  previous=$last_good
  if is_generation "$last_good"; then
    [ "$last_good" = "$current" ] || return 0
    [ -n "$socket" ] || [ -z "$failing" ] || return 0
    [ "$restart_state $restart_good" != "undone $current" ] || return 0
  fi
  [ -n "$current" ] && find_previous "$current"
}
