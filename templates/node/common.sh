# What every node script shares. src/core/node/script.ts joins the files and sets their parameters.
# Starting processes is most of a script's cost, so small files are read with the shell's own `read`.

# Set by sandbox nodes alone, whose whole file system is one folder.
root=${CERTLET_SANDBOX_ROOT-}
pki=$root$pki_dir
store=$pki/certlet
newline='
'
PATH=$PATH:/usr/sbin:/sbin
LC_ALL=C
export PATH LC_ALL
umask 022

# Starts a part of the reply. The mark is new in each script, so no banner or file can imitate it.
section() { printf '\n%s %s\n' "$mark" "$1"; }

# A part with its text. One write, since each may travel as a packet of its own.
emit() { printf '\n%s %s\n%s' "$mark" "$1" "${2-}"; }

fail() {
  emit error "$1"
  emit detail "${2-}"
  section end
  exit 1
}

has_command() { command -v "$1" >/dev/null 2>&1; }

path_exists() { [ -e "$1" ] || [ -L "$1" ]; }

# in_list WORD WORDS
in_list() { case " $2 " in *" $1 "*) ;; *) return 1 ;; esac }

# Sets $text to a small file's content.
read_file() {
  text=
  [ -f "$1" ] || return 1
  while IFS= read -r line || [ -n "$line" ]; do text=$text$line$newline; done <"$1"
}

# Sets $word to a file's first word, and $rest to what follows on that line.
read_first_word() {
  word='' rest=''
  { read -r word rest <"$1"; } 2>/dev/null
  [ -n "$word" ]
}

# A filter that passes whole certificate blocks only. A key may share a file, or even a line, with a certificate.
only_certificates() {
  block=
  while read -r line || [ -n "$line" ]; do
    line=${line%"${line##*[![:space:]]}"}
    case $line in
    *'-----BEGIN CERTIFICATE-----') block='-----BEGIN CERTIFICATE-----'$newline ;;
    '-----END CERTIFICATE-----'*)
      [ -z "$block" ] || printf '%s%s\n' "$block" '-----END CERTIFICATE-----'
      block=
      ;;
    *[!A-Za-z0-9+/=]*) block= ;;
    *) [ -z "$block" ] || block=$block$line$newline ;;
    esac
  done
}

# Not every shell has printf built in, and the text may be a key.
from_base64() { echo "$1" | if has_command base64; then base64 -d; else openssl base64 -d -A; fi; }

# emit_certificates SECTION FILE
emit_certificates() {
  [ -f "$2" ] || return 0
  section "$1"
  only_certificates <"$2"
}

emit_public_key() {
  has_command openssl || return 0
  section "$1"
  openssl pkey -in "$2" -passin pass: -pubout 2>/dev/null
}

# write_verified FILE UMASK TEXT. It is read back, because not every shell reports a short write.
write_verified() {
  umask "$2"
  # Not every shell has printf built in, and a key must stay out of the list of processes.
  case $3 in *" KEY-----$newline") echo "${3%?}" ;; *) printf '%s' "$3" ;; esac >"$1"
  umask 022
  read_file "$1" && [ "$text" = "$3" ]
}

# A sync that takes no file names flushes everything, which works too.
sync_files() { sync "$@" 2>/dev/null || sync; }

# Sets $now, in seconds. It is the uptime if the system has one, because that never jumps.
read_clock() {
  if read_first_word /proc/uptime; then now=${word%.*}; else now=$(date +%s); fi
}

pause() { sleep "$1" 2>/dev/null || sleep 1; }

# sudo_records input stdin, or: output stdout. A sudo that records stays this shell's parent.
# Among the user's own defaults the last one counts. Of those for some commands, any may apply.
sudo_records() {
  read_first_word "/proc/$PPID/comm" && [ "$word" = sudo ] || return 1
  rules=$(sudo -n -l -U "${SUDO_USER-}" 2>/dev/null) || return 0
  echo "$rules" | tr ' ,' '\n' | tr '[:upper:]' '[:lower:]' | {
    recorded='' general=1
    while read -r rule; do
      case $rule in
        "log_$1" | "log_$1:" | "log_$2") recorded=1 ;;
        "!log_$1" | "!log_$2") [ -z "$general" ] || recorded= ;;
        command-specific) general= ;;
      esac
    done
    [ -n "$recorded" ]
  }
}

emit_if_input_is_recorded() { if sudo_records input stdin; then section input-recorded; fi; }

check_format() {
  if read_first_word "$store/format" && [ "$word" != 1 ]; then fail newer-format "$word"; fi
}
