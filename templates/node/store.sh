# The generations in $store, as README describes them.

linked() { [ -L "$pki/$1" ] && [ "$pki/$1" -ef "$store/current/$1" ]; }

pair_is_linked() { linked kubelet.crt && linked kubelet.key; }

is_generation() {
  case $1 in gen-*[!A-Za-z0-9-]*) return 1 ;; gen-*) ;; *) return 1 ;; esac
  [ -f "$store/$1/kubelet.crt" ] && [ -f "$store/$1/kubelet.key" ]
}

# Sets $current to the generation that the kubelet would read, if it would read one.
find_current() {
  current=
  pair_is_linked || return 0
  for folder in "$store"/gen-*; do
    [ ! "$folder" -ef "$store/current" ] || current=${folder##*/}
  done
}

# Sets $previous to the generation that $1 replaced, if that is still there.
find_previous() {
  previous=
  load_word "$store/$1/previous" && is_generation "$word" && previous=$word
}

make_store() {
  if mkdir -p "$store" ${1:+"$store/$1"}; then
    [ ! -s "$store/format" ] || return 0
    write_whole "$store/README" 022 "$readme" && write_whole "$store/format" 022 "1$newline" && return
  fi
  discard_generation "${1-}" 2>/dev/null
  fail cannot-write "$pki_dir/certlet"
}

# Removes a generation that never went in, and the store too if that leaves it without a purpose.
discard_generation() {
  [ -z "$1" ] || [ "$store/$1" -ef "$store/current" ] || rm -rf "${store:?}/$1"
  for folder in "$store"/gen-* "$store/lock"; do
    if [ -e "$folder" ] || [ -L "$folder" ]; then return 0; fi
  done
  rm -rf "$store"
}
