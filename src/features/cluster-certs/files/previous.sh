# The pairs that the last renewal replaced. NAME.pem has a line "replaced-by FINGERPRINT", the certificates and the key.
# A transaction writes them to a folder of its own, which takes the place of "previous" once it is confirmed.

previous_dir=$root$api_pki_dir/certlet/previous

check_previous_format() {
  if read_first_word "$previous_dir/format" && [ "$word" != 1 ]; then fail newer-format "$word"; fi
}

# keep_previous NUMBER NAME TEXT. They are not synced: a rollback checks each pair before it uses it.
keep_previous() {
  eval "key_text=\$old_key_$1"
  [ -n "$key_text" ] || return 0
  { begin_previous && write_verified "$previous_dir-$id/$2.pem" 077 "$3$key_text"; } && return
  file_folder=$api_pki_dir/certlet
  return 1
}

begin_previous() {
  [ ! -d "$previous_dir-$id" ] || return 0
  for one in "$previous_dir"-*; do [ ! -d "$one" ] || rm -rf "$one"; done
  [ -d "$root$api_pki_dir" ] || mkdir -p "$root$api_pki_dir" || return 1
  (umask 077 && mkdir -p "$previous_dir-$id") && write_verified "$previous_dir-$id/format" 077 "1$newline"
}

publish_previous() {
  [ -d "$previous_dir-$id" ] || return 0
  { [ ! -d "$previous_dir" ] || rm -rf "$previous_dir"; } && mv "$previous_dir-$id" "$previous_dir"
}

discard_previous() { [ ! -d "$previous_dir-$id" ] || rm -rf "$previous_dir-$id"; }

# Changes nothing, and prints no key.
emit_previous() {
  check_previous_format
  for name in $names; do
    read_first_word "$previous_dir/$name.pem" || continue
    emit "$name replaced-by" "$rest"
    emit_certificates "$name chain" "$previous_dir/$name.pem"
    emit_public_key "$name public-key" "$previous_dir/$name.pem"
  done
}
