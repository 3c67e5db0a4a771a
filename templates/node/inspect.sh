# Everything that a decision about this node needs.
inspect() {
  say_outline
  say_listener
  say_kubelet
  say_ca_files
  find_current
  say current "$current"
  say_last_restart
  section clock
  date +%s
}

# The same, and the pairs that the node could go back to.
inspect_history() {
  inspect
  if find_way_back; then
    say previous "$previous"
    say_certificates previous-chain "$store/$previous/kubelet.crt"
    say_public_key previous-public-key "$store/$previous/kubelet.key"
  fi
  if is_generation gen-original; then
    say_certificates original-chain "$store/gen-original/kubelet.crt"
    say_public_key original-public-key "$store/gen-original/kubelet.key"
  fi
}
