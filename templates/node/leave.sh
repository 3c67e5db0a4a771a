# Uses: transaction ca-files

# The record of another kind of change stays until that change is finished.
remove_store() {
  read_record kubelet
  [ "$recorded_state" = reverting ] || remove_backups "$recorded_files"
  rm -f "$pki"/.kubelet-server*.certlet-old "$record" || return 1
  for file in "$store"/* "$store"/.[!.]*; do
    case ${file##*/} in lock | format) continue ;; transaction-*) ! is_unfinished "$file" || continue ;; esac
    rm -rf "$file" || return 1
  done
  remove_unused_store lock
}

# Turns the links back into plain files with the same content, and removes what certlet put here.
leave() {
  if [ -d "$store" ]; then
    lock_node
    respect_lease
    leftovers=copy
    for file in kubelet.key kubelet.crt; do
      is_linked "$file" || continue
      cp -pL "$pki/$file" "$store/copy" && sync_files "$store/copy" && mv -f "$store/copy" "$pki/$file" && continue
      fail cannot-write "$pki_dir"
    done
    sync_files "$pki"
    remove_store || fail cannot-write "$pki_dir"
  fi
  # What the signer gave a kubelet that no longer asks: each holds a key.
  [ -z "$remove_requested" ] || rm -f "$pki"/kubelet-server-*.pem || fail cannot-write "$pki_dir"
  find_api_bundle
  [ -z "$remove_bundle" ] || rm -f "$pki/kubelet-ca.crt" "$pki"/kubelet-ca.crt.replaced-* || fail cannot-write "$pki_dir"
  if [ -n "$api_bundle_text" ]; then
    replace_file "$api_bundle" 022 "$api_bundle_text"
  # A control plane that has just joined has the empty file that its kubelet made for the mount.
  elif [ -n "$remove_api_bundle" ] || { [ -z "$verifying" ] && [ -f "$api_bundle" ] && [ ! -s "$api_bundle" ]; }; then
    rm -f "$api_bundle" || fail cannot-write "$api_dir"
  fi
}
