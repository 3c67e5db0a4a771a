# The generations of the kubelet's pair in $store, as README describes them. Nothing here writes.

is_linked() { [ -L "$pki/$1" ] && [ "$pki/$1" -ef "$store/current/$1" ]; }

pair_is_linked() { is_linked kubelet.crt && is_linked kubelet.key; }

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
  read_first_word "$store/$1/previous" && is_generation "$word" && previous=$word
}
