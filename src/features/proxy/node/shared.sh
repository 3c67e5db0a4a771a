# What the proxy's scripts share. A password is given only to `echo` and `[`, or sent through a pipe: not every shell has
# printf built in, and a here-document may be a file in /tmp.

require_builtins() {
  [ "$(command -v echo)" = echo ] && [ "$(command -v [)" = '[' ] || fail odd-shell
}

# A filter that hides everything before a line's last @, except a variable's name and a URL's scheme.
redact() { sed -E "s,^([A-Za-z_]+=[\"']?([A-Za-z0-9]+://)?)?.*@,\\1***@,"; }

# Sets $draft and $backup to a file's draft and backup, as backupOf in files.ts names them.
find_backup() {
  backup=${1%/*}
  backup=$root${backup%/proxy-ca}/.${1##*/}.certlet-old
  draft=${backup%old}new
}

# Sets $heading to "absent", "foreign", or the first line of a file that certlet wrote.
find_heading() {
  heading=absent
  path_exists "$root$1" || return 0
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

# Sets $headings, which changes whenever a run writes or removes a file.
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

# From lines of NAME=VALUE, sets $proxies and $setting to what a Go program would use, and $from_certlet.
parse_setting() {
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
  parse_setting "$({ tr -d "'" <"$root$env_file"; } 2>/dev/null)"
  env_proxies=$proxies env_setting=$setting
}

# with_timeout SECONDS COMMAND...
with_timeout() {
  seconds=$1
  shift
  "$@" </dev/null &
  job=$!
  # It ends with the job, so that it does not hold the connection open if this script is killed.
  (
    while [ "$seconds" -gt 0 ]; do
      sleep 1
      kill -0 "$job" || exit
      seconds=$((seconds - 1))
    done
    kill "$job"
  ) >/dev/null 2>&1 &
  watchdog=$!
  # A caught signal ends a wait early.
  until wait "$job"; job_status=$?; ! kill -0 "$job" 2>/dev/null; do :; done
  kill "$watchdog" 2>/dev/null
  return "$job_status"
}
