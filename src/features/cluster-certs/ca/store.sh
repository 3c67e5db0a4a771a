# Writes the record of CA changes.

write_record() {
  respect_lease
  record=$root$kept_folder/record.json
  umask 077
  mkdir -p "$root$kept_folder" && write_verified "$record.$mark" 022 "$content" && sync_files "$record.$mark" &&
    mv -f "$record.$mark" "$record" && sync_files "$root$kept_folder" && return
  rm -f "$record.$mark"
  fail cannot-write "$kept_folder"
}
