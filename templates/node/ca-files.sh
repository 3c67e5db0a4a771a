# Puts the CA's files in place, or takes them away.
# Uses: lock ca-facts

# replace_file FILE UMASK TEXT, in one step.
replace_file() {
  draft=${1%/*}/.${1##*/}.new
  rm -f "$draft"
  mkdir -p "${1%/*}" && write_verified "$draft" "$2" "$3" && sync_files "$draft" && mv -f "$draft" "$1" && return
  rm -f "$draft"
  fail cannot-write "${1#"$root"}"
}

# archive_ca_file NAME NEW_TEXT. Another CA's key may be its only copy.
archive_ca_file() {
  [ -e "$pki/$1" ] || return 0
  # The first run of a script that is sent twice may have put the new file there.
  if [ -n "$repeated" ] && { [ -e "$pki/$1.$aside" ] || { read_file "$pki/$1" && [ "$text" = "$2" ]; }; }; then return 0; fi
  mv "$pki/$1" "$pki/$1.$aside" || fail cannot-write "$pki_dir"
}

sync_ca_files() {
  # Taking the key back must work where there is no store and no room for one.
  if [ -d "$store" ]; then lock_node && respect_lease; fi
  find_api_bundle
  if [ -n "$aside" ]; then
    archive_ca_file kubelet-ca.key "$ca_key"
    archive_ca_file kubelet-ca.crt "$bundle"
  fi
  [ -z "$remove_key" ] || rm -f "$pki/kubelet-ca.key" || fail cannot-write "$pki_dir"
  # A key that goes with its CA leaves the node entitled to the next.
  [ -z "$remove_key" ] || [ -n "$bundle" ] || record_key_taken_back
  # First, so that no older checkout finds a changed bundle without it.
  [ -z "$ca_history" ] || replace_file "$store/ca-history" 022 "$ca_history"
  [ -z "$bundle" ] || replace_file "$pki/kubelet-ca.crt" 022 "$bundle"
  [ -z "$ca_key" ] || replace_file "$pki/kubelet-ca.key" 077 "$ca_key"
  [ -z "$ca_key" ] || rm -f "$store/ca-key-taken-back"
  [ -z "$api_bundle_text" ] || replace_file "$api_bundle" 022 "$api_bundle_text"
}
