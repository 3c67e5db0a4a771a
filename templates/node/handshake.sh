# Handshakes from the node itself.

# print_handshake HOST:PORT SECONDS [OPTION…]. With an address to dial, s_client sends no SNI.
print_handshake() {
  target=$1 seconds=$2
  shift 2
  # Nothing is verified here, and loading the system's CAs would take longer than the handshake.
  SSL_CERT_FILE=/dev/null openssl s_client -connect "$target" -showcerts "$@" </dev/null 2>/dev/null &
  client=$!
  (sleep "$seconds" && kill "$client") >/dev/null 2>&1 &
  wait "$client" 2>/dev/null
  kill $! 2>/dev/null
}

# For where nothing else reaches the kubelet's port.
handshake() {
  section handshake
  print_handshake "$listener" "$timeout"
}
