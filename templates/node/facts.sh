# Reads the node. Nothing here writes.

say_addresses() {
  section ip
  ip -o addr show up 2>/dev/null && return
  section local-routes
  sed -n '/|--/h; /host LOCAL/{x;p;x;}' "$root/proc/net/fib_trie" 2>/dev/null
  section routes
  cat "$root/proc/net/route" 2>/dev/null
  section if-inet6
  cat "$root/proc/net/if_inet6" 2>/dev/null
}

# The first server in the kubelet's kubeconfig, which may be YAML or JSON. Call say_kubelet_settings first.
say_api_endpoint() {
  find_kubeconfig
  [ -f "$root$resolved" ] || return 0
  while read -r line || [ -n "$line" ]; do
    case $line in '#'*) continue ;; *server[\"\':]*http*://*) ;; *) continue ;; esac
    line=http${line#*server[\"\':]*http}
    say api-endpoint "${line%%[\"\',\}[:space:]]*}"
    break
  done <"$root$resolved"
}

# A generation is written in the order key, certificate, "previous". One that still looks so needs no openssl.
pair_is_untouched() {
  pair_is_linked && [ -e "$store/current/previous" ] &&
    [ ! "$pki/kubelet.key" -nt "$pki/kubelet.crt" ] && [ ! "$pki/kubelet.crt" -nt "$store/current/previous" ]
}

say_pair() {
  say_certificates installed "$pki/kubelet.crt"
  if [ ! -s "$pki/kubelet.key" ]; then
    section key-missing
  elif ! pair_is_untouched; then
    say_public_key public-key "$pki/kubelet.key"
  fi
}

# Enough for `certs status`.
say_outline() {
  check_format
  [ ! -d "$pki" ] || [ -x "$pki" ] || fail cannot-read "$pki_dir"
  await_lock
  say_addresses
  say_pair
  say_kubelet_settings
  say_api_endpoint
  if has openssl; then section has-openssl; else say_if_input_is_recorded; fi
}

say_listener() { if find_listener; then say listener "$bound"; fi; }
