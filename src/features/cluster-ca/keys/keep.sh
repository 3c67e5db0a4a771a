# Writes NAME.key and NAME.crt in $kept_folder. A key goes to `echo` alone, or through a pipe.

open_kept_folder() {
  respect_lease
  kept=$root$kept_folder
  (umask 077 && mkdir -p "$kept") || fail cannot-write "$kept_folder"
}

# is_key_of CERTIFICATE, for the key on standard input.
is_key_of() {
  public_half=$(quiet_openssl pkey -passin pass: -pubout) &&
    [ "$public_half" = "$(echo "$1" | quiet_openssl x509 -noout -pubkey)" ]
}

# has_kept_key NAME CERTIFICATE
has_kept_key() { [ -f "$kept/$1.key" ] && is_key_of "$2" <"$kept/$1.key"; }

# write_kept FILE UMASK TEXT. The controller manager may read the file at any time, so it appears whole.
write_kept() {
  read_file "$kept/$1" && [ "$text" = "$3" ] && return
  draft=$kept/$1.draft-$mark
  write_verified "$draft" "$2" "$3" && sync_files "$draft" && mv -f "$draft" "$kept/$1" && sync_files "$kept" && return
  rm -f "$draft"
  fail cannot-write "$kept_folder"
}

# keep_key NAME CERTIFICATE ORIGIN, for the key in $ca_key.
keep_key() {
  echo "$ca_key" | is_key_of "$2" || fail not-that-key "$3"
  write_kept "$1.key" 077 "$ca_key$newline"
}

# Sets $ca_key to the key in a file, without whatever else the file holds.
read_ca_key() { ca_key=$(quiet_openssl pkey -passin pass: -in "$root$1") || fail not-that-key "$1"; }

# keep_ca NAME CERTIFICATE KEY_FILE
keep_ca() {
  if ! has_kept_key "$1" "$2"; then
    read_ca_key "$3"
    keep_key "$@"
  fi
  write_kept "$1.crt" 022 "$2"
}

# Only the node that offered $peer_key can open what this prints.
seal_key() {
  read_ca_key "$key_file"
  emit_sealed sealed-key "$ca_key"
}

# A script that is sent again finds the key there, and its one-time key gone.
receive_key() {
  open_kept_folder
  if ! has_kept_key "$name" "$certificate"; then
    take_one_time_key
    ca_key=$(cipher -d "$sealed_key") || fail cannot-seal
    keep_key "$name" "$certificate" "$origin"
  fi
  write_kept "$name.crt" 022 "$certificate"
}
