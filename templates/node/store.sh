# Makes and removes $store, certlet's folder on the node.

# make_store [GENERATION]
make_store() {
  if mkdir -p "$store" ${1:+"$store/$1"}; then
    [ ! -s "$store/format" ] || return 0
    write_verified "$store/README" 022 "$readme" && write_verified "$store/format" 022 "1$newline" && return
  fi
  discard_generation "${1-}" 2>/dev/null
  fail cannot-write "$pki_dir/certlet"
}

# is_unfinished RECORD. A newer certlet's counts as unfinished.
is_unfinished() {
  read_first_word "$1" || return 1
  case "$word $rest" in '1 confirmed '* | '1 reverted '*) return 1 ;; esac
}

# remove_unused_store NAMES, if it holds nothing of value but these.
remove_unused_store() {
  for file in "$store"/*; do
    case ${file##*/} in
      README | format | lease | restart.log) ;;
      transaction-*) ! is_unfinished "$file" || return 0 ;;
      *) in_list "${file##*/}" "$1" || ! path_exists "$file" || return 0 ;;
    esac
  done
  rm -rf "$store"
}

# discard_generation NAME: one that was never in use.
discard_generation() {
  [ -z "$1" ] || [ "$store/$1" -ef "$store/current" ] || rm -rf "${store:?}/$1"
  remove_unused_store ''
}

discard() { discard_generation "$generation"; }
