# Keeps secrets out of whatever records a script or its reply, such as sudo's log. src/core/node/seal.ts is the other end.
# A secret goes to `echo` alone, or through a pipe: not every shell has printf built in.
# Uses: lock

# OpenSSL 1.0.2 would leave the state of its random numbers in ~/.rnd.
quiet_openssl() { RANDFILE=/dev/null openssl "$@" 2>/dev/null; }

make_one_time_key() {
  one_time_key=$(quiet_openssl ecparam -name prime256v1 -genkey -noout) &&
    public_key=$(echo "$one_time_key" | quiet_openssl ec -pubout) || fail cannot-seal
  emit sealing-key "$public_key"
}

# Sets $shared to what $one_time_key and the other side's $peer_key agree on: 32 bytes in base64.
agree_with_peer() {
  shared=$(echo "$one_time_key" | {
    echo "$peer_key" | quiet_openssl pkeyutl -derive -inkey /dev/fd/3 -peerkey /dev/fd/0
  } 3<&0 | openssl base64)
  [ "${#shared}" = 44 ] || fail cannot-seal
}

# cipher -e|-d TEXT
cipher() {
  echo "$shared" | { echo "$2" | quiet_openssl enc "$1" -aes-256-cbc -md sha256 -a -pass fd:3; } 3<&0
}

# The key is never in a file. It waits in the pipe of a `sleep`, and so ends by itself if no script comes for it.
offer_sealing_key() {
  if ! has_command openssl || [ ! -e /proc/self/stat ]; then
    emit_if_input_is_recorded
    return
  fi
  make_one_time_key
  trap '' HUP
  # shellcheck disable=SC2216
  echo "$one_time_key" 2>/dev/null | sleep $((2 * timeout + 10)) >/dev/null 2>&1 &
  identify_process $! || fail cannot-seal
  emit key-holder "$process"
}

# Sets $shared for the key that was offered. Reading the pipe empties it, so the key serves once.
take_one_time_key() {
  is_alive "$key_holder" || fail sealing-key-gone
  one_time_key=$(cat "/proc/${key_holder%%:*}/fd/0")
  kill "${key_holder%%:*}" 2>/dev/null
  agree_with_peer
}

# Sets the parameters that are in $sealed.
unseal() {
  take_one_time_key
  assignments=$(cipher -d "$sealed") || fail cannot-seal
  case $assignments in ": $mark$newline"*) eval "$assignments" ;; *) fail cannot-seal ;; esac
}

# emit_sealed SECTION TEXT, for a text with no backslash.
emit_sealed() {
  make_one_time_key
  agree_with_peer
  section "$1"
  cipher -e "$2" || fail cannot-seal
}

# The same, but a node without openssl prints the text as it is.
emit_secret() {
  if has_command openssl; then
    emit_sealed "$@"
  else
    ! sudo_records output stdout || fail output-recorded
    section "$1"
    echo "$2"
  fi
}
