# Stands in for sh on a sandbox node. It runs certlet's script with functions in place of the tools that write, and
# each call is a step at which test/support/transaction-faults.ts can strike.
# shellcheck shell=sh disable=SC2154,SC2317
[ "$1" = -s ] || exec /bin/sh "$@"
faults=$CERTLET_SANDBOX_ROOT/faults
fault_script=$(command cat)
echo $$ >>"$faults/scripts"

step() {
  # The node's own watch outlives its script, and has no steps.
  [ -z "${settled_at-}" ] || return 0
  command echo "$*" >>"$faults/steps"
  read -r fault_left fault_name <"$faults/countdown"
  command echo "$((fault_left - 1)) $fault_name" >"$faults/countdown"
  [ "$fault_left" = 1 ] || return 0
  : >"$faults/reached"
  case $fault_name in
    script) kill -9 $$ && exit 1 ;;
    disk) : >"$faults/full" ;;
    *) until [ -e "$faults/struck" ]; do command sleep 0.01; done ;;
  esac
}

# A full disk has no new block to give. A write into a block that a file has already still works.
has_block() { [ ! -e "$faults/full" ] || { command echo 'No space left on device' >&2 && return 1; }; }
can_print() { [ ! -f /dev/stdout ] || [ -s /dev/stdout ] || has_block; }

case $fault_script in
  *'
transaction_'[a-z]*'
section end'*)
    : >"$faults/begun"
    mv() { step mv "$@" && command mv "$@"; }
    ln() { step ln "$@" && command ln "$@"; }
    rm() { step rm "$@" && command rm "$@"; }
    sync() { step sync; }
    cp() { step cp "$@" && has_block && command cp "$@"; }
    mkdir() { step mkdir "$@" && { [ -d "${2-$1}" ] || has_block; } && command mkdir "$@"; }
    cat() { can_print && command cat "$@"; }
    echo() { can_print && command echo "$@"; }
    printf() {
      [ "${3-}" != end ] || step 'the reply'
      # shellcheck disable=SC2059
      can_print && command printf "$@"
    }
    systemctl() {
      case $1 in restart | daemon-reload) ;; *) command systemctl "$@"; return ;; esac
      step systemctl "$@"
      command systemctl "$@" && step after systemctl "$@"
    }
    ;;
esac
# The sleep that holds a sealing key must be the program itself, or it would keep the connection open.
case $fault_script in
  *'
offer_sealing_key
'*) ;;
  *) sleep() { case $1 in 0.*) command sleep 0.01 ;; *) command sleep "$1" ;; esac } ;;
esac

# The scripts that prove and watch a change are a step each. Every script begins with umask.
umask() {
  unset -f umask
  [ ! -e "$faults/begun" ] || step 'a new script'
  umask "$@"
}
eval "$fault_script"
