# The generations in $store, as README describes them.
# Uses: lock listener

is_linked() { [ -L "$pki/$1" ] && [ "$pki/$1" -ef "$store/current/$1" ]; }

pair_is_linked() { is_linked kubelet.crt && is_linked kubelet.key; }

is_generation() {
  case $1 in gen-*[!A-Za-z0-9-]*) return 1 ;; gen-*) ;; *) return 1 ;; esac
  [ -f "$store/$1/kubelet.crt" ] && [ -f "$store/$1/kubelet.key" ]
}

# Sets $current to the generation that the kubelet would read, if it would read one.
find_current() {
  current=
  pair_is_linked || return 0
  for folder in "$store"/gen-*; do
    [ ! "$folder" -ef "$store/current" ] || current=${folder##*/}
  done
}

# Sets $previous to the generation that $1 replaced, if that is still there.
find_previous() {
  previous=
  read_first_word "$store/$1/previous" && is_generation "$word" && previous=$word
}

make_store() {
  if mkdir -p "$store" ${1:+"$store/$1"}; then
    [ ! -s "$store/format" ] || return 0
    write_verified "$store/README" 022 "$readme" && write_verified "$store/format" 022 "1$newline" && return
  fi
  discard_generation "${1-}" 2>/dev/null
  fail cannot-write "$pki_dir/certlet"
}

# is_unfinished RECORD. A newer certlet's counts as unfinished.
is_unfinished() {
  read_first_word "$1" || return 1
  case "$word $rest" in '1 confirmed '* | '1 reverted '*) return 1 ;; esac
}

# remove_unused_store NAMES, if it holds nothing of value but these.
remove_unused_store() {
  for file in "$store"/*; do
    case ${file##*/} in
      README | format | lease | restart.log) ;;
      transaction-*) ! is_unfinished "$file" || return 0 ;;
      *) in_list "${file##*/}" "$1" || ! path_exists "$file" || return 0 ;;
    esac
  done
  rm -rf "$store"
}

# discard_generation NAME: one that never went in.
discard_generation() {
  [ -z "$1" ] || [ "$store/$1" -ef "$store/current" ] || rm -rf "${store:?}/$1"
  remove_unused_store ''
}

discard() { discard_generation "$generation"; }

# The file "restart" is there from just before certlet restarts the kubelet until that has settled.
# record_restart unsettled|undone. $last_good is the generation to go back to, if the change is one of the pair.
record_restart() { { echo "$1 $run ${id:-$mark} ${last_good:-none} $boot:$socket" >"$store/restart"; } 2>/dev/null || :; }

read_restart_record() {
  restart_state=
  { read -r restart_state restart_run restart_mark restart_good restart_instance <"$store/restart"; } 2>/dev/null
}

owns_restart_record() { read_restart_record && [ "$restart_mark" = "${id:-$mark}" ]; }

# The note names the socket that the kubelet had. Earlier releases wrote no last field, and kept no file "restart".
record_served() { { echo "$1 $boot:$socket:watched" >"$store/served"; } 2>/dev/null || :; }

# Whether the kubelet last started on a pair that nobody saw it stay up on.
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

# For the facts. Sets $last_good, if the kubelet's last restart did not hold or was not seen to.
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

# Sets $previous to where a rollback leads. After a restart that did not hold, that is the last good pair, even if
# the files are on it already.
find_rollback_target() {
  previous=$last_good
  if is_generation "$last_good"; then
    [ "$last_good" = "$current" ] || return 0
    [ -n "$socket" ] || [ -z "$failing" ] || return 0
    [ "$restart_state $restart_good" != "undone $current" ] || return 0
  fi
  [ -n "$current" ] && find_previous "$current"
}
