# Makes the keys of a renewal, in a folder that nothing reads yet.

renewal_dir=$root$api_pki_dir/certlet

# make_key NAME OPTIONS
make_key() {
  # shellcheck disable=SC2086
  RANDFILE=/dev/null openssl req -new $2 -nodes -subj /CN=certlet -keyout "$new/$1.key" -out "$new/$1.csr" 2>"$new/$1.log"
}

# A full disk leaves a file short, and openssl may not say so.
is_whole_pem() { read_file "$1" && case $text in *'-END '*"-----$newline") ;; *) return 1 ;; esac }

# Each line of $keys is: NAME OPTIONS. The folder is named after this script, whose first run may still be going.
make_keys() {
  respect_lease
  new=$renewal_dir/new-$mark
  [ -d "$root$api_pki_dir" ] || mkdir -p "$root$api_pki_dir"
  umask 077
  rm -rf "$renewal_dir"/new-*
  mkdir -p "$new" || fail cannot-write "$api_pki_dir/certlet"
  names=
  while read -r name options; do
    make_key "$name" "$options" &
    names="$names $name"
  done <<END
$keys
END
  wait
  for name in $names; do
    is_whole_pem "$new/$name.key" && is_whole_pem "$new/$name.csr" || fail_to_make_key "$name"
    emit "request $name" "$text"
  done
  emit folder "new-$mark"
}

fail_to_make_key() {
  read_file "$new/$1.log"
  problem=no-key complaint=$text
  write_verified "$new/probe" 077 "$mark$newline" || problem=cannot-write complaint=$api_pki_dir/certlet
  folder=new-$mark
  discard_keys
  fail "$problem" "$complaint"
}

discard_keys() {
  rm -rf "${renewal_dir:?}/$folder"
  rmdir "$renewal_dir" 2>/dev/null
}
