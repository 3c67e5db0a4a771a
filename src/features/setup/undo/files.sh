# certlet's files on a node, as far as the facts about its kubelet do not show them.

replaced_pairs=$root$api_pki_dir/certlet

# Changes nothing.
list_own_files() {
  find_api_bundle
  for file in "$store" "$replaced_pairs"; do
    if path_exists "$file"; then emit file "${file#"$root"}"; fi
  done
  if [ -f "$api_bundle" ] && [ ! -s "$api_bundle" ]; then emit file "${api_bundle#"$root"}"; fi
  if [ -e "$store/cluster-renewal" ] || is_unfinished "$store/transaction-cluster-certs"; then section renewing; fi
  if is_unfinished "$store/transaction-proxy"; then section changing-proxy; fi
}

# The pairs that the last "cluster renew" replaced. Each holds a key.
remove_replaced_pairs() {
  [ -d "$replaced_pairs" ] || return 0
  rm -rf "$replaced_pairs"/previous "$replaced_pairs"/previous-* && rmdir "$replaced_pairs" || fail cannot-write "$api_pki_dir/certlet"
}
