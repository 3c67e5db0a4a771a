# Puts the CA's files in place, or takes them away.

# replace FILE UMASK TEXT, in one step.
replace() {
  draft=${1%/*}/.${1##*/}.new
  rm -f "$draft"
  mkdir -p "${1%/*}" && write_whole "$draft" "$2" "$3" && flush "$draft" && mv -f "$draft" "$1" && return
  rm -f "$draft"
  fail cannot-write "${1#"$root"}"
}

# Another CA's key may be its only copy.
keep_aside() {
  [ -e "$pki/$1" ] || return 0
  mv "$pki/$1" "$pki/$1.$aside" || fail cannot-write "$pki_dir"
}

sync_ca_files() {
  # Taking the key back must work where there is no store and no room for one.
  if [ -d "$store" ]; then begin_change; fi
  find_api_bundle
  if [ -n "$aside" ]; then
    keep_aside kubelet-ca.key
    keep_aside kubelet-ca.crt
  fi
  [ -z "$remove_key" ] || rm -f "$pki/kubelet-ca.key" || fail cannot-write "$pki_dir"
  # A key that goes with its CA leaves the node entitled to the next.
  [ -z "$remove_key" ] || [ -n "$bundle" ] || note_key_taken_back
  # First, so that no older checkout finds a changed bundle without it.
  [ -z "$ca_history" ] || replace "$store/ca-history" 022 "$ca_history"
  [ -z "$bundle" ] || replace "$pki/kubelet-ca.crt" 022 "$bundle"
  [ -z "$ca_key" ] || replace "$pki/kubelet-ca.key" 077 "$ca_key"
  [ -z "$ca_key" ] || rm -f "$store/ca-key-taken-back"
  [ -z "$api_bundle_text" ] || replace "$api_bundle" 022 "$api_bundle_text"
}
