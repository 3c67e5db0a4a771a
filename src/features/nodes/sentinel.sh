# Says whether the file that marks the end of a machine's set-up is there. It changes nothing.
look_for_sentinel() {
  if [ -e "$root$sentinel" ]; then
    section found
    return
  fi
  # Behind a folder that this user may not enter, the file would seem to be missing for ever.
  folder=${sentinel%/*}
  while [ -n "$folder" ] && [ ! -e "$root$folder" ]; do folder=${folder%/*}; done
  [ ! -d "$root$folder" ] || [ -x "$root$folder" ] || fail cannot-read "$folder"
}
