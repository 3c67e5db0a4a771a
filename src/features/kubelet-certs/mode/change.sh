# The steps of a transaction that moves a kubelet to or from serverTLSBootstrap, or has it request a new certificate.

requested=$pki/kubelet-server-current.pem

# Another socket means that the kubelet has restarted since it was read.
expect_kubelet_socket() {
  save_kubelet_socket
  [ "$socket" = "$1" ]
}

# The record named a pair that an earlier kubelet started with.
restart_in_new_mode() { restart_kubelet && record_served none; }

restart_in_earlier_mode() { restart_kubelet_again && record_served none; }

# A unit that does not pass KUBELET_EXTRA_ARGS last would lose the choice at the next upgrade, if not at once.
check_flag() {
  find_kubelet >/dev/null
  [ -n "$pid" ] && [ -r "$root/proc/$pid/cmdline" ] || return 0
  last_flag=$(tr '\0' '\n' <"$root/proc/$pid/cmdline" | grep -e '^--rotate.server.certificates' | tail -n 1)
  [ "$last_flag" = "$1" ] || { trouble=flag-ignored && return 1; }
}

# Until it has a certificate, such a kubelet opens its port and fails every handshake.
await_certificate() {
  read_clock
  deadline=$((now + timeout))
  until [ -s "$requested" ]; do
    [ "$now" -le "$deadline" ] || { trouble=no-certificate && return 1; }
    pause 0.2
    read_clock
  done
}

# check_issuer CAS. The operator judges the certificate in full, but may be gone.
check_issuer() {
  leftovers="$leftovers trusted.pem"
  [ -n "$1" ] && has_command openssl && write_verified "$store/trusted.pem" 022 "$1" || return 0
  # Only a plain "no issuer" counts, as versions of openssl differ.
  case $(openssl verify -partial_chain -CAfile "$store/trusted.pem" -untrusted "$requested" "$requested" 2>&1) in
    *'unable to get'*) trouble=other-issuer output=$(only_certificates <"$requested") && return 1 ;;
  esac
}
