# A handshake from the node itself, where nothing else reaches the kubelet's port.
handshake() {
  section handshake
  # With an address to dial, s_client sends no SNI.
  openssl s_client -connect "$listener" -showcerts </dev/null 2>/dev/null &
  client=$!
  (sleep "$timeout" && kill "$client") >/dev/null 2>&1 &
  wait "$client"
  kill $! 2>/dev/null
}
