# The one way in which a node's pair changes. An empty generation stands for no pair: the kubelet signs its own.

# Makes the link that `activate` will move into place, so that going back needs no room on the disk.
arm() { [ -z "$1" ] || [ -L "$store/$1/current" ] || ln -s "$1" "$store/$1/current"; }

activate() {
  if [ -z "$1" ]; then
    rm -f "$pki/kubelet.crt" "$pki/kubelet.key"
    return
  fi
  # Moved into the folder, not onto the name: mv would follow the old link, and `mv -T` is not portable.
  mv -f "$store/$1/current" "$store/" || return 1
  ! pair_is_linked || return 0
  [ -e "$pki/kubelet.crt" ] || [ -e "$pki/kubelet.key" ] || {
    rm -f "$pki/kubelet.crt" "$pki/kubelet.key"
    ln -s certlet/current/kubelet.key certlet/current/kubelet.crt "$pki/" && return
    rm -f "$pki/kubelet.crt" "$pki/kubelet.key"
    return 1
  }
  rm -f "$store/kubelet.crt" "$store/kubelet.key"
  ln -s certlet/current/kubelet.key certlet/current/kubelet.crt "$store/" &&
    mv -f "$store/kubelet.key" "$store/kubelet.crt" "$pki/"
}

# Turns plain files into links by way of a copy, so that the kubelet finds the same pair after every step.
adopt_found_pair() {
  [ -e "$pki/kubelet.crt" ] || [ -e "$pki/kubelet.key" ] || return 0
  found=gen-original
  [ ! -e "$store/$found" ] || found=gen-found-$mark
  rm -rf "$store/copy"
  leftovers="$leftovers copy kubelet.key kubelet.crt"
  mkdir "$store/copy" || return 1
  [ ! -e "$pki/kubelet.key" ] || (umask 077 && cat "$pki/kubelet.key" >"$store/copy/kubelet.key") || return 1
  [ ! -e "$pki/kubelet.crt" ] || cp -pL "$pki/kubelet.crt" "$store/copy/" || return 1
  sync_files "$store/copy"/* "$store/copy"
  mv "$store/copy" "$store/$found" || return 1
  if is_generation "$found"; then
    arm "$found" && activate "$found" && current=$found && return
    # While both files are still plain, nothing reads the copy.
    [ -L "$pki/kubelet.key" ] || [ -L "$pki/kubelet.crt" ] || leftovers="$leftovers current $found"
    return 1
  else
    # Half a pair, on which no kubelet starts. The copy keeps it.
    activate ''
  fi
}

write_generation() {
  folder=$store/$generation
  [ -z "$key" ] || write_verified "$folder/kubelet.key" 077 "$key" || return 1
  write_verified "$folder/kubelet.crt" 022 "$chain" && write_verified "$folder/previous" 022 "$fallback$newline" || return 1
  sync_files "$folder/kubelet.key" "$folder/kubelet.crt" "$folder/previous" "$folder" "$store"
}

prune() {
  keep=" gen-original $fallback $generation "
  find_previous "$generation" && keep="$keep$previous " && find_previous "$previous" && keep="$keep$previous "
  leftovers=
  for folder in "$store"/gen-*; do
    name=${folder##*/}
    case $name in *[!A-Za-z0-9-]*) continue ;; esac
    case $keep in *" $name "*) ;; *) leftovers="$leftovers $name" ;; esac
  done
}

go_back() {
  read_file "$log"
  first_trouble=$trouble first_log=$text settle_seconds=0
  if ! activate "$fallback"; then
    leftovers=
    fail stuck "$pki_dir/certlet"
  fi
  find_listener
  if [ "$trouble" = not-restarted ] || restart_kubelet || find_listener; then
    record_served "$fallback"
  elif [ -n "$was_down" ] && [ -n "$current" ] && [ "$current" != "$fallback" ]; then
    # No pair is to blame, so the node keeps the one that it was found with.
    arm "$current" && activate "$current" && fallback=$current last_good=$current && record_restart unsettled
  fi
  emit trouble "$first_trouble"
  emit restart-log "$first_log"
}

undo_pair() {
  expected=$generation generation=$fallback chain='' key='' settle_seconds=0
  switch_pair
}

# Nothing is printed until the work is done: where the connection is gone, a shell may keep what it could not print
# and put it into the next file that it writes.
switch_pair() {
  [ -d "$store" ] || fail changed-meanwhile
  begin_change
  find_current
  if undone_already; then
    emit result restarted
    emit_certificates installed "$pki/kubelet.crt"
    return
  fi
  # After a dropped connection this script is sent again, and the first one may have put the generation in use.
  [ -z "$chain" ] || [ "$current" = "$generation" ] || leftovers=$generation
  if [ "$current" != "$expected" ] || [ ! -d "$store/$generation" ]; then fail changed-meanwhile; fi
  [ -n "$current" ] || adopt_found_pair || fail cannot-write "$pki_dir/certlet"
  find_listener
  was_down=
  [ -n "$socket$undoing" ] || was_down=$must_run
  if [ -n "$undoing" ]; then find_fallback ''; else find_fallback "$was_down$unsettled"; fi
  if [ -n "$undoing" ]; then last_good=$generation; else last_good=$fallback; fi
  [ -z "$socket" ] || record_served "$fallback"
  [ -z "$chain" ] || write_generation || fail cannot-write "$pki_dir/certlet"
  [ -z "$generation" ] || is_generation "$generation" || fail changed-meanwhile
  arm "$generation" || fail cannot-write "$pki_dir/certlet"
  if ! arm "$fallback"; then
    # An undo does not wait for room to return to the pair that failed.
    [ -n "$undoing" ] || fail cannot-write "$pki_dir/certlet"
    fallback=$generation
  fi
  take_lease
  if ! activate "$generation"; then
    [ ! "$store/$generation" -ef "$store/current" ] || leftovers=
    fail cannot-write "$pki_dir"
  fi
  # A kubelet that is not serving is left so, unless it was certlet's change that stopped it.
  if [ -z "$restart" ] || [ -z "$socket$undoing$was_down" ]; then
    prune
    emit result installed
  elif restart_kubelet; then
    record_served "$generation"
    prune
    undo_if_unsettled undo_pair kubelet
    emit result restarted
  else
    [ "$fallback" != "$generation" ] || arm "$fallback"
    go_back
    emit result reverted
  fi
  emit fallback "$fallback"
  emit_certificates installed "$pki/kubelet.crt"
}
