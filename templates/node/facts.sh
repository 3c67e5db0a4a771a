# Reads the node. Nothing here writes.
# Uses: lock listener generations kubelet

emit_addresses() {
  section ip
  ip -o addr show up 2>/dev/null && return
  section local-routes
  sed -n '/|--/h; /host LOCAL/{x;p;x;}' "$root/proc/net/fib_trie" 2>/dev/null
  section routes
  cat "$root/proc/net/route" 2>/dev/null
  section if-inet6
  cat "$root/proc/net/if_inet6" 2>/dev/null
}

# The first server in the kubelet's kubeconfig. `certs status` needs it, so it is a search that starts no process.
# kubeconfig.sh, which parses the file, runs awk. Call emit_kubelet_settings first.
emit_api_endpoint() {
  find_kubeconfig
  [ -f "$root$resolved" ] || return 0
  while read -r line || [ -n "$line" ]; do
    case $line in '#'*) continue ;; *server[\"\':]*http*://*) ;; *) continue ;; esac
    line=http${line#*server[\"\':]*http}
    emit api-endpoint "${line%%[\"\',\}[:space:]]*}"
    break
  done <"$root$resolved"
}

# A generation is written in the order key, certificate, "previous". If the file times still show that order,
# the pair matches, and openssl need not run.
pair_is_untouched() {
  pair_is_linked && [ -e "$store/current/previous" ] &&
    [ ! "$pki/kubelet.key" -nt "$pki/kubelet.crt" ] && [ ! "$pki/kubelet.crt" -nt "$store/current/previous" ]
}

emit_pair() {
  emit_certificates installed "$pki/kubelet.crt"
  if [ ! -s "$pki/kubelet.key" ]; then
    section key-missing
  elif ! pair_is_untouched; then
    emit_public_key public-key "$pki/kubelet.key"
  fi
}

# Enough for `certs status`.
inspect_basics() {
  check_format
  [ ! -d "$pki" ] || [ -x "$pki" ] || fail cannot-read "$pki_dir"
  await_lock
  emit_addresses
  emit_pair
  emit_kubelet_settings
  emit_api_endpoint
  if has_command openssl; then section has-openssl; else emit_if_input_is_recorded; fi
}

emit_listener() { if find_listener; then emit listener "$bound"; fi; }
