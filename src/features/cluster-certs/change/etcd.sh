# The other members of this node's etcd. Nothing here writes.

# Sets $etcd_members to a line for each voting member. The peer port answers this without a quorum.
find_etcd_members() {
  etcd_members=$(eval "$etcd_peer_login" && https_get "$etcd_peer_address" /members &&
    echo "$response" | tr '{' '\n' | grep '"peerURLs"' | grep -v '"isLearner": *true')
  [ -n "$etcd_members" ] && etcd_size=$(echo "$etcd_members" | grep -c '')
}

# failing_members peer|client PATH LOGIN prints the address of each member that does not answer there.
failing_members() (
  eval "$3"
  for member in $(echo "$etcd_members" | sed -n -e "s|.*\"$1URLs\": *\\[\"https://\\([^\"/]*\\).*|\\1|p" -e t -e 's/.*/unknown/p'); do
    https_get "$member" "$2" || echo "$member" &
  done
  wait
)

# Sets $missing_peers to those that are down, or whose certificate does not verify. Call find_etcd_members first.
find_missing_peers() {
  missing_peers=$(https_ca=$etcd_ca && failing_members peer /version "$etcd_peer_login" | tr '\n' ' ')
}

# Sets $etcd_healthy to a number. Call find_etcd_members first.
count_healthy_members() {
  etcd_healthy=$((etcd_size - $(failing_members client /health "$etcd_client_login" | grep -c '')))
}

is_quorum() { [ $((2 * $1)) -gt "$etcd_size" ]; }

# A single member has no quorum to keep: its restart is the only way to a new certificate.
etcd_can_restart() {
  find_etcd_members || return 1
  [ "$etcd_size" -gt 1 ] || return 0
  count_healthy_members
  # An expired cluster may have none to lose.
  is_quorum $((etcd_healthy - 1)) || { [ -n "$is_repair" ] && [ "$etcd_healthy" = 0 ]; }
}

# Two members have no quorum to spare either, and etcd loads its CAs in no other way. Only an operator may accept that.
etcd_can_restart_for_cas() {
  ! is_spared etcd || return 1
  etcd_can_restart || { [ -z "$is_unattended" ] && [ -n "$etcd_members" ] && [ "$etcd_size:$etcd_healthy" = 2:2 ]; }
}

# The restart of the member before this one may have caused an election.
await_spare_quorum() {
  read_clock
  quorum_deadline=$((now + quorum_seconds))
  until etcd_can_restart_for_cas; do
    read_clock
    [ "$now" -lt "$quorum_deadline" ] || return 1
    pause 0.5
  done
}

expect_spare_quorum() { await_spare_quorum || fail quorum-at-risk; }

# Whether no wait would give etcd a quorum.
etcd_lacks_peers() {
  find_etcd_members || return 1
  find_missing_peers
  # shellcheck disable=SC2086
  set -- $missing_peers
  ! is_quorum $((etcd_size - $#))
}
