# Finds and removes copies of CA keys. It needs no store and no lock, so it works on a full disk.
# Uses: ca-facts

# The key in use, those that were set aside, and the draft of an interrupted write.
list_ca_keys() {
  [ ! -d "$pki" ] || { [ -x "$pki" ] && [ -r "$pki" ]; } || fail cannot-read "$pki_dir"
  for file in "$pki/kubelet-ca.key" "$pki"/kubelet-ca.key.replaced-* "$pki/.kubelet-ca.key.new"; do
    [ -f "$file" ] || continue
    [ -r "$file" ] || fail cannot-read "${file#"$root"}"
    name=${file##*/}
    emit file "$name"
    emit_public_key "$name public-key" "$file"
    emit_certificates "$name certificates" "$pki/kubelet-ca.crt${name#*kubelet-ca.key}"
  done
}

# $files holds names that list_ca_keys gave, and none has a space.
remove_ca_keys() {
  for name in $files; do rm -f "$pki/$name" || fail cannot-write "$pki_dir"; done
  record_key_taken_back
  sync_files "$pki"
}
