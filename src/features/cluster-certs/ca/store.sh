# Writes the record of CA changes.

write_record() {
  respect_lease
  record=$root$kept_folder/record.json
  draft=$record.draft-$mark
  umask 077
  mkdir -p "$root$kept_folder" && write_verified "$draft" 022 "$content" && sync_files "$draft" &&
    mv -f "$draft" "$record" && sync_files "$root$kept_folder" && return
  rm -f "$draft"
  fail cannot-write "$kept_folder"
}
