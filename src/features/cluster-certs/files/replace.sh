# Puts new certificates and keys in the place of a node's own, as the files of a transaction.
# Each leaf has a number, under which `expect` leaves what it read for the drafts.

# --- Before any write

# expect_files NUMBER CERTIFICATE_FILE KEY_FILE CERTIFICATE. Without a certificate, none could be read before either.
expect_files() {
  [ -z "$4" ] || { holds_certificate "$4" <"$root$2"; } 2>/dev/null || fail certificate-changed "$2"
  key_text=
  { read_key <"$root$3"; } 2>/dev/null
  eval "old_key_$1=\$key_text"
}

# expect_embedded NUMBER KUBECONFIG CERTIFICATE PUBLIC_KEY
expect_embedded() {
  find_embedded "$2" "$3" "$4" || fail kubeconfig-not-editable "$2"
  eval "old_key_$1=\$key_text old_places_$1=\$certificate_at:\$key_at"
}

# expect_distinct PATH…: by way of a link, two of them may be one file, which cannot get two contents.
expect_distinct() {
  for one in "$@"; do
    shift
    for other in "$@"; do
      [ -L "$root$one" ] || [ -L "$root$other" ] || continue
      [ ! "$root$one" -ef "$root$other" ] || fail same-file "$one and $other"
    done
    follow_link "$one"
    case $target in */manifests/*) fail among-manifests "$target" ;; esac
  done
}

expect_keys() { for one in "$@"; do [ -s "$root$one" ] || fail key-gone "$one"; done; }

# --- The drafts

draft_certificate() { write_verified "$draft" 077 "$1"; }

# draft_key KEY_FILE [CERTIFICATES]
draft_key() { read_key <"$root$1" && write_verified "$draft" 077 "${2-}$key_text"; }

# draft_kubeconfig NUMBER COMMAND…
draft_kubeconfig() {
  eval "old_places=\$old_places_$1"
  certificate_at=${old_places%:*} key_at=${old_places#*:}
  shift
  "$@"
}

# --- The end

# A script that is killed here is sent again, so each step can be repeated.
clean_up_replacements() {
  case $state in
    confirmed) publish_previous ;;
    reverted) discard_previous ;;
    *) return 0 ;;
  esac
  for one in ${key_folders-}; do [ ! -d "$root$api_pki_dir/certlet/$one" ] || rm -rf "$root$api_pki_dir/certlet/$one"; done
}
