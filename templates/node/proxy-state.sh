# What the proxy's scripts share. A password goes to `echo` and `[` alone, or through a pipe: not every shell has printf
# built in, and a here-document may be a file in /tmp.

folder_note='# certlet made this folder.'
# The record of a change, from before its first step until it is proven or undone. A line each: a format, the units as
# UNIT:PID, whether the kubelet served, whether systemd reloads, three lists of paths, and perhaps "reverting".
record=$root/etc/certlet/.proxy.certlet-unproven

require_builtins() {
  [ "$(command -v echo)" = echo ] && [ "$(command -v [)" = '[' ] || fail odd-shell
}

in_list() { case " $2 " in *" $1 "*) ;; *) return 1 ;; esac }

exists() { [ -e "$1" ] || [ -L "$1" ]; }

# A filter that hides all before a line's last @, but for a variable's name and a scheme.
redact() { sed -E "s,^([A-Za-z_]+=[\"']?([A-Za-z0-9]+://)?)?.*@,\\1***@,"; }

# Sets $new and $old to the names of a file's draft and backup. Go would trust a CA under any name in its folder.
name_spares() {
  new=${1%/*}
  new=$root${new%/proxy-ca}/.${1##*/}.certlet-new
  old=${new%new}old
}

# Sets $heading to "absent", "foreign", or the first line of a file that certlet wrote.
find_heading() {
  heading=absent
  exists "$root$1" || return 0
  heading=foreign
  [ -f "$root$1" ] && [ ! -L "$root$1" ] && IFS= read -r line <"$root$1" || return 0
  case $line in *@*) ;; '# Written by certlet (proxy format '*) heading=$line ;; esac
}

# Sets $main_pid, to 0 for a unit without a process.
find_main_pid() {
  main_pid=$(systemctl show "$1" -p MainPID 2>/dev/null)
  main_pid=${main_pid#MainPID=}
  case $main_pid in '' | *[!0-9]*) main_pid=0 ;; esac
}

# Sets $headings, which differs once another run has changed the files.
find_headings() {
  headings=
  for path in $paths; do
    find_heading "$path"
    headings="$headings$heading;"
  done
}

proxy_variables_of() {
  { tr '\0\n' '\n?' <"$root/proc/$1/environ"; } 2>/dev/null |
    grep -aE '^(HTTPS?_PROXY|https?_proxy|NO_PROXY|no_proxy|SSL_CERT_DIR|CERTLET_PROXY(_CA)?)='
}

# From lines of NAME=VALUE, sets $proxies and $setting to what a Go program would go by, and $from_certlet.
read_setting() {
  secure='' plain='' bypass='' roots='' authority='' from_certlet=''
  set -f
  IFS=$newline
  for variable in $1; do
    value=${variable#*=}
    case $variable in
      HTTPS_PROXY=?*) secure=$value ;;
      https_proxy=*) secure=${secure:-$value} ;;
      HTTP_PROXY=?*) plain=$value ;;
      http_proxy=*) plain=${plain:-$value} ;;
      NO_PROXY=?*) bypass=$value ;;
      no_proxy=*) bypass=${bypass:-$value} ;;
      SSL_CERT_DIR=*) roots=$value ;;
      CERTLET_PROXY_CA=*) authority=$value ;;
      CERTLET_PROXY=*) from_certlet=1 ;;
    esac
  done
  unset IFS
  set +f
  proxies="$secure $plain"
  setting="$proxies $bypass ${authority:+$authority $roots}"
}

read_env_file() {
  read_setting "$({ tr -d "'" <"$root$env_file"; } 2>/dev/null)"
  file_proxies=$proxies file_setting=$setting
}

# Credentials never leave the node, so they are compared here. $processes holds UNIT:PID.
compare_proxy() {
  require_builtins
  read_env_file
  [ "$file_proxies" != "$wanted_proxies" ] || section file
  for entry in $processes; do
    read_setting "$(proxy_variables_of "${entry#*:}")"
    [ "$proxies" != "$wanted_proxies" ] || section "${entry%:*}"
  done
}

compare_proxy_user() {
  require_builtins
  read_env_file
  [ "$(echo "$file_proxies" | sed 's/:[^:@/]*@/:@/g')" != "$wanted_users" ] || section same
}

# with_timeout SECONDS COMMAND...
with_timeout() {
  seconds=$1
  shift
  "$@" </dev/null &
  job=$!
  (sleep "$seconds" && kill "$job") >/dev/null 2>&1 &
  watchdog=$!
  # A caught signal ends a wait early.
  until wait "$job"; job_status=$?; ! kill -0 "$job" 2>/dev/null; do :; done
  kill "$watchdog" 2>/dev/null
  return "$job_status"
}
