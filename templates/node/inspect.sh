# Uses: facts last-restart kubelet-start ca-facts

# Everything that a decision about this node needs.
inspect() {
  inspect_basics
  emit_listener
  emit_kubelet
  emit_ca_files
  find_current
  emit current "$current"
  emit_last_restart
  section clock
  date +%s
}

# The same, and the pairs that the node could go back to.
inspect_history() {
  inspect
  if find_rollback_target; then
    emit previous "$previous"
    emit_certificates previous-chain "$store/$previous/kubelet.crt"
    emit_public_key previous-public-key "$store/$previous/kubelet.key"
  fi
  if is_generation gen-original; then
    emit_certificates original-chain "$store/gen-original/kubelet.crt"
    emit_public_key original-public-key "$store/gen-original/kubelet.key"
  fi
}
