# Keeps other runs off a control plane for a whole run, by the node's lease. Also the record of an unfinished renewal.

renewal_record=$store/cluster-renewal

holds_lease() {
  read_first_word "$store/lease" && [ "$word" = "$run" ] || return 1
  # shellcheck disable=SC2086
  set -- $rest
  read_clock
  is_alive "$1" && [ "$now" -lt "${2:-0}" ]
}

# Takes the lease, or extends it. Extending needs no lock, which a change of this run's own may hold for long.
keep_lease() {
  if ! holds_lease; then
    # Nothing is left on a machine that is about to be refused.
    [ -d "$root/etc/kubernetes" ] || [ -d "$root$api_pki_dir" ] || return 0
    lock_node
    respect_lease
  fi
  find_session
  # No process stands for a guest agent's connection, so there the lease ends only by its time, or by release_lease.
  [ -n "$session$root" ] || session_pid=1
  take_lease || fail cannot-write "$pki_dir/certlet"
}

release_lease() {
  if read_first_word "$store/lease"; then [ "$word" = "$run" ] || return 0; fi
  rm -f "$store/lease"
  remove_unused_store ''
}

describe_host() {
  if read_first_word "$root/proc/sys/kernel/hostname"; then emit hostname "$word"; fi
  read_first_word "$renewal_record" || return 0
  [ "$word" = 1 ] || fail newer-format "$word"
  emit unfinished-since "$rest"
}

lease_and_describe_host() {
  keep_lease
  describe_host
}

mark_started() {
  [ -z "$keep_earlier" ] || [ ! -s "$renewal_record" ] || return 0
  mkdir -p "$store" && write_verified "$renewal_record" 022 "1 $(date +%s)$newline" || fail cannot-write "$pki_dir/certlet"
}

mark_finished() {
  rm -f "$renewal_record" || fail cannot-write "$pki_dir/certlet"
}
