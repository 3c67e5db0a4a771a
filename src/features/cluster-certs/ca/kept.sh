# Reads the record of CA changes, and the public halves of the keys beside it. Nothing here writes.

emit_kept_files() {
  kept=$root$kept_folder/record.json
  if path_exists "$kept"; then section ca-record; fi
  [ ! -f "$kept" ] || head -c "$max_record_bytes" "$kept"
  for kept in "$root$kept_folder"/*.key; do
    [ -f "$kept" ] || continue
    emit kept-key "${kept##*/}"
    emit_public_key "kept ${kept##*/}" "$kept"
  done
}
