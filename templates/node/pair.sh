# The kubelet's certificate and key as one file of a transaction. They switch together, by the link "current".
# An empty generation stands for no pair: the kubelet then signs its own.
# Uses: transaction restart reload

# Makes the link that link_generation will move into place, so that going back needs no free space.
prepare_link() { [ -z "$1" ] || [ -L "$store/$1/current" ] || ln -s "$1" "$store/$1/current"; }

link_generation() {
  if [ -z "$1" ]; then
    # The links wait in the store, in case the pair has to come back.
    pair_is_linked && mv -f "$pki/kubelet.key" "$pki/kubelet.crt" "$store/" || rm -f "$pki/kubelet.crt" "$pki/kubelet.key"
    return
  fi
  # Moved into the folder, not onto the name: mv would follow the old link, and `mv -T` is not portable.
  [ "$store/$1" -ef "$store/current" ] || { prepare_link "$1" && mv -f "$store/$1/current" "$store/"; } || return 1
  ! pair_is_linked || return 0
  if [ ! -L "$store/kubelet.key" ] || [ ! -L "$store/kubelet.crt" ]; then
    rm -f "$store/kubelet.crt" "$store/kubelet.key"
    ln -s certlet/current/kubelet.key certlet/current/kubelet.crt "$store/" || return 1
  fi
  mv -f "$store/kubelet.key" "$store/kubelet.crt" "$pki/"
}

# Turns plain files into links by way of a copy, so that the kubelet finds the same pair after every step.
adopt_plain_pair() {
  [ -e "$pki/kubelet.crt" ] || [ -e "$pki/kubelet.key" ] || return 0
  adopted=gen-original
  [ ! -e "$store/$adopted" ] || adopted=gen-found-$mark
  rm -rf "$store/copy"
  leftovers="$leftovers copy"
  mkdir "$store/copy" || return 1
  [ ! -e "$pki/kubelet.key" ] || (umask 077 && cat "$pki/kubelet.key" >"$store/copy/kubelet.key") || return 1
  [ ! -e "$pki/kubelet.crt" ] || cp -pL "$pki/kubelet.crt" "$store/copy/" || return 1
  sync_files "$store/copy"/* "$store/copy"
  mv "$store/copy" "$store/$adopted" || return 1
  # No kubelet starts on half a pair. The copy keeps it.
  is_generation "$adopted" || { link_generation ''; return; }
  link_generation "$adopted" && current=$adopted && return
  # While both files are still plain, nothing reads the copy.
  [ -L "$pki/kubelet.key" ] || [ -L "$pki/kubelet.crt" ] || leftovers="$leftovers current $adopted"
  return 1
}

write_generation() {
  folder=$store/$generation
  [ -z "$key" ] || write_verified "$folder/kubelet.key" 077 "$key" || return 1
  write_verified "$folder/kubelet.crt" 022 "$chain" && write_verified "$folder/previous" 022 "$fallback$newline" || return 1
  to_sync=$to_sync$folder/kubelet.key$newline$folder/kubelet.crt$newline$folder/previous$newline$folder$newline
}

prune_generations() {
  keep=" gen-original $fallback $generation "
  find_previous "$generation" && keep="$keep$previous " && find_previous "$previous" && keep="$keep$previous "
  for folder in "$store"/gen-*; do
    name=${folder##*/}
    case $name in *[!A-Za-z0-9-]*) continue ;; esac
    in_list "$name" "$keep" || leftovers="$leftovers $name"
  done
}

# expect_pair GENERATION: the one that was in use when the node was read.
expect_pair() {
  find_current
  [ "$current" = "$1" ] && [ -d "$store/$generation" ] || fail changed-meanwhile
  [ -n "$pair_is_new" ] || [ -z "$generation" ] || is_generation "$generation" || fail changed-meanwhile
  save_kubelet_socket
  [ -n "$socket" ] || save was_down "$must_run"
}

# A kubelet that is not serving is left so, unless it was certlet's change that stopped it.
stage_if_kubelet_is_stopped() { [ -n "$socket$was_down" ] || save staged 1; }

stage_pair() {
  file_folder=$pki_dir/certlet
  [ -n "$current" ] || adopt_plain_pair || return 1
  find_fallback "$was_down$unsettled"
  save fallback "$fallback" && save pair_before "$current" || return 1
  [ -z "$socket" ] || record_served "$fallback"
  [ -z "$pair_is_new" ] || write_generation || return 1
  prepare_link "$generation" && prepare_link "$fallback"
}

switch_pair() { link_generation "$generation"; }

guard_pair() {
  find_current
  [ "$current" = "$generation" ] || fail changed-meanwhile
}

restore_pair() { link_generation "$fallback"; }

finish_pair() {
  leftovers="$leftovers nudge"
  find_current
  case $state in
    # certlet's first release changes the pair and leaves the record as it is.
    applied) [ "$current" != "$generation" ] || prune_generations ;;
    '' | reverted)
      leftovers="$leftovers kubelet.key kubelet.crt"
      # A pair that the kubelet started on stays: an enrollment service may know the node by no other key.
      [ -z "$pair_is_new" ] || [ -n "$activated" ] || [ "$current" = "$generation" ] || leftovers="$leftovers $generation"
      ;;
  esac
}

# The value "reload" is empty, "tried" or "done". It is saved first, so that the revert of a killed script knows of the nudge.
reload_new_pair() {
  [ -n "$may_reload" ] && [ -n "$socket" ] && [ -n "$fallback" ] && [ "$fallback" != "$generation" ] || return 1
  save reload tried
  nudge_kubelet "$fallback" && await_reload "$generation" || return 1
  save reload 'done'
  # Nothing has started, so there is nothing to watch.
  settle_seconds=0
}

activate_pair() {
  last_good=$fallback
  { reload_new_pair || restart_kubelet; } && record_served "$generation"
}

# For a kubelet that was nudged and has not restarted. It may be watching either pair.
reload_fallback() {
  nudge_kubelet "$fallback"
  nudge_kubelet "$generation"
  await_reload "$fallback" || restart_kubelet
}

return_to_fallback() { if [ -n "$reload" ] && has_first_socket; then reload_fallback; else restart_kubelet_again; fi; }

reactivate_pair() {
  last_good=$fallback
  if return_to_fallback || { [ -z "$activated" ] && find_listener; }; then
    record_served "$fallback"
    return 0
  fi
  if [ -n "$activated" ] && link_generation "$generation"; then
    # The kubelet did serve the new pair, and that is better than no kubelet.
    save kept_new_pair 1
    set -- "$trouble"
    if [ "$trouble" = not-restarted ] || restart_kubelet || find_listener; then record_served "$generation"; fi
    trouble=$1
  elif [ -n "$was_down" ] && [ -n "$pair_before" ] && [ "$pair_before" != "$fallback" ]; then
    # No pair is to blame, so the node keeps the one that it was found with.
    link_generation "$pair_before" && last_good=$pair_before && record_restart unsettled
  fi
  return 1
}
