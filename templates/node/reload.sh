# Has a running kubelet load another pair, with no restart. Only a handshake tells whether it has.
# Uses: handshake listener

# nudge_kubelet GENERATION. A kubelet watches the inodes of the pair that it has loaded, and so misses a switch of the link.
# Renaming a second link to them makes it read its files again. Unlike touch, that also moves its watch to the new pair,
# so that pruning the old one does not make it load a pair that was only staged. finish_pair removes the links.
nudge_kubelet() {
  nudge=$store/nudge
  [ ! -e "$nudge" ] || rm -rf "$nudge"
  mkdir -p "$nudge/moved" && ln "$store/$1/kubelet.crt" "$store/$1/kubelet.key" "$nudge/" &&
    mv "$nudge/kubelet.crt" "$nudge/kubelet.key" "$nudge/moved/"
} 2>/dev/null

# await_reload GENERATION: whether the kubelet comes to serve it, on the socket that it has had all along.
await_reload() {
  wanted_leaf=$(only_certificates <"$store/$1/kubelet.crt")
  wanted_leaf=${wanted_leaf%%-----END*}
  read_clock
  deadline=$((now + 1))
  # A real kubelet takes under 0.1 s. A sandbox's takes no time, and its tests need not wait.
  for delay in ${CERTLET_SANDBOX_RELOAD_DELAYS-0.05 0.1 0.2} last; do
    # Kubelets 1.31 to 1.35 reload only for clients that send SNI, and the API server sends none.
    shown=$(print_handshake "$listener" 1 -noservername)
    case $shown in *"${wanted_leaf:-none}-----END"*) has_first_socket; return ;; esac
    read_clock
    [ -n "$shown" ] && [ "$delay" != last ] && [ "$now" -le "$deadline" ] || return 1
    pause "$delay"
  done
}

has_first_socket() { find_listener && [ "$boot:$socket" = "$socket_before" ]; }
