# Reports whether the file that marks the end of a machine's set-up exists. It changes nothing.
check_sentinel() {
  if [ -e "$root$sentinel" ]; then
    section found
    return
  fi
  # In a folder that this user may not enter, the file would always seem to be missing.
  folder=${sentinel%/*}
  while [ -n "$folder" ] && [ ! -e "$root$folder" ]; do folder=${folder%/*}; done
  [ ! -d "$root$folder" ] || [ -x "$root$folder" ] || fail cannot-read "$folder"
}
