# The one way in which a kubelet is moved to or from serverTLSBootstrap, or made to ask anew.

# With serverTLSBootstrap, a kubelet that finds one of these serves it and asks for nothing.
requested_files='kubelet-server-current.pem kubelet-server-updated.pem kubelet-server.crt'

present() { [ -e "$1" ] || [ -L "$1" ]; }

set_requested_aside() {
  # What an earlier run set aside and could not put back is all that there is.
  for name in $requested_files; do
    if present "$pki/$name"; then rm -f "$pki"/.kubelet-server*.certlet-old && break; fi
  done
  for name in $requested_files; do
    ! present "$pki/$name" || mv -f "$pki/$name" "$pki/.$name.certlet-old" || return 1
  done
}

put_requested_back() {
  for name in $requested_files; do
    ! present "$pki/.$name.certlet-old" || mv -f "$pki/.$name.certlet-old" "$pki/$name"
  done
}

drop_flag_drafts() { [ -z "$flag_file" ] || rm -f "$new_flags" ${old_flags:+"$old_flags"}; }

# What is replaced stays as a second link, so that going back needs no room on the disk.
draft_flags() {
  drop_flag_drafts
  mkdir -p "${flags%/*}" || return 1
  if [ -e "$flags" ]; then ln "$flags" "$old_flags" && cp -p "$flags" "$new_flags" || return 1; fi
  [ -z "$remove_file" ] || return 0
  # shellcheck disable=SC2059
  printf "$wanted" >"$new_flags" && [ "$(wc -c <"$new_flags")" -eq "$wanted_bytes" ] || return 1
  # The running kubelet is as the file says already, so the edit must not look like half an upgrade.
  [ -z "$keep_date" ] || touch -r "$old_flags" "$new_flags" 2>/dev/null || touch -t 200001020000 "$new_flags"
  sync_files "$new_flags"
}

replace_flags() {
  [ -n "$flag_file" ] || return 0
  if [ -n "$remove_file" ]; then rm -f "$flags"; else mv -f "$new_flags" "$flags"; fi && sync_files "${flags%/*}"
}

put_flags_back() {
  [ -n "$flag_file" ] || return 0
  if [ -e "$old_flags" ]; then mv -f "$old_flags" "$flags"; else rm -f "$flags"; fi && sync_files "${flags%/*}"
}

# A unit that does not pass KUBELET_EXTRA_ARGS last would lose the choice at the next upgrade, if not at once.
took_flag() {
  [ -n "$wanted_flag" ] || return 0
  find_kubelet >/dev/null
  [ -n "$pid" ] && [ -r "$root/proc/$pid/cmdline" ] || return 0
  last_flag=$(tr '\0' '\n' <"$root/proc/$pid/cmdline" | grep -e '^--rotate.server.certificates' | tail -n 1)
  [ "$last_flag" = "$wanted_flag" ] || { trouble=flag-ignored && return 1; }
}

# Until it has a certificate, such a kubelet opens its port and fails every handshake.
await_certificate() {
  [ -n "$awaiting" ] || return 0
  read_clock
  deadline=$((now + timeout))
  until [ -s "$requested" ]; do
    [ "$now" -le "$deadline" ] || { trouble=no-certificate && return 1; }
    pause 0.2
    read_clock
  done
  # The operator judges it in full, but may be gone. Only a plain "no issuer" counts, as versions of openssl differ.
  [ -n "$trusted" ] && has_command openssl && write_verified "$store/trusted.pem" 022 "$trusted" || return 0
  case $(openssl verify -partial_chain -CAfile "$store/trusted.pem" -untrusted "$requested" "$requested" 2>&1) in
    *'unable to get'*) trouble=other-issuer refused=$(emit_certificates refused "$requested") && return 1 ;;
  esac
}

leave_mode() {
  read_file "$log"
  first_trouble=$trouble first_log=$text settle_seconds=0
  [ -z "$set_aside" ] || put_requested_back
  put_flags_back || keep_backup
  find_listener
  [ -n "$socket" ] && [ "$socket" = "$expected_socket" ] || restart_kubelet
  trouble=$first_trouble
}

# The backup is now the only copy of the file as it was. Its name is this script's own, so no later one removes it.
keep_backup() {
  [ -e "$old_flags" ] || fail mode-stuck "$flag_file"
  backup=${old_flags#"$root"} old_flags=
  fail mode-stuck "$flag_file, whose backup is $backup,"
}

undo_mode() {
  wanted=$earlier wanted_bytes=$earlier_bytes remove_file=$had_no_file put_back=$set_aside
  expected=$(dump_octal "$flags") set_aside='' awaiting='' wanted_flag='' keep_date='' settle_seconds=0
  switch_mode
}

# As in switch_pair, nothing is printed until the work is done.
switch_mode() {
  make_store
  begin_change
  flags=$root$flag_file
  [ ! -L "$flags" ] || flags=$(readlink -f "$flags") || fail cannot-read "$flag_file"
  new_flags=${flags%/*}/.kubelet.certlet-new old_flags=${flags%/*}/.kubelet.certlet-old-$mark
  leftovers=trusted.pem trouble='' first_log='' refused='' result=installed
  trap 'drop_flag_drafts; finish_change' EXIT
  if undone_already; then
    emit result restarted
    return
  fi
  find_listener
  # After a dropped connection this script is sent again, and only one of the two may restart the kubelet.
  [ -n "$undoing" ] || [ "$socket" = "$expected_socket" ] || fail kubelet-changed
  if [ -n "$flag_file" ]; then
    [ "$(dump_octal "$flags")" = "$expected" ] || fail kubelet-changed
    draft_flags || fail cannot-write "${flag_file%/*}"
  fi
  take_lease
  [ -z "$set_aside" ] || set_requested_aside || { put_requested_back; fail cannot-write "$pki_dir"; }
  replace_flags || { [ -z "$set_aside" ] || put_requested_back; fail cannot-write "${flag_file%/*}"; }
  [ -z "$put_back" ] || put_requested_back
  if [ -n "$restart" ]; then
    if restart_kubelet && took_flag && await_certificate || [ -n "$undoing" ]; then
      # The note named a pair that an earlier kubelet started with.
      record_served none
      undo_if_unsettled undo_mode kubelet
      result=restarted
    else
      leave_mode
      result=reverted
    fi
  fi
  emit result "$result"
  emit trouble "$trouble"
  emit restart-log "$first_log"
  printf '%s' "$refused"
  [ -z "$flag_file" ] || emit flags "$(dump_octal "$flags")"
}
