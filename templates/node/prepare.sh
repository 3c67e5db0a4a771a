# Uses: inspect store

# Reads the facts, and makes a key in a new generation that nothing uses yet.
prepare() {
  respect_lease
  inspect
  make_store "$generation"
  has_command openssl || return 0
  section request
  umask 077
  # shellcheck disable=SC2086
  complaint=$({ openssl req -new $key_options -nodes -subj /CN=kubelet -keyout "$store/$generation/kubelet.key" >&3; } 2>&1)
  made=$?
  read_file "$store/$generation/kubelet.key"
  case $made:$text in 0:*'-END '*"-----$newline") return 0 ;; esac
  if write_verified "$store/$generation/kubelet.key" 077 "$readme"; then problem=no-key; else problem=cannot-write complaint=$pki_dir/certlet; fi
  discard_generation "$generation"
  fail "$problem" "$complaint"
} 3>&1
