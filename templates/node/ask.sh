# A handshake from the node itself, where nothing else reaches the kubelet's port.
ask() {
  section handshake
  # With an address to dial, s_client sends no SNI.
  openssl s_client -connect "$listener" -showcerts </dev/null 2>/dev/null &
  asking=$!
  (sleep "$timeout" && kill "$asking") >/dev/null 2>&1 &
  wait "$asking"
  kill $! 2>/dev/null
}
