# Deletes the keys and certificates in $kept_folder but those named in $spared, and each of $other_files.

delete_file() { rm -f "$root$1" || fail cannot-delete "$1"; }

delete_keys() {
  respect_lease
  kept=$root$kept_folder
  for one in "$kept"/*.key "$kept"/*.crt "$kept"/*.draft-*; do
    one=${one##*/}
    in_list "${one%%.*}" "$spared" || delete_file "$kept_folder/$one"
  done
  while IFS= read -r one; do [ -z "$one" ] || delete_file "$one"; done <<END
$other_files
END
  [ ! -d "$kept" ] || sync_files "$kept"
}
