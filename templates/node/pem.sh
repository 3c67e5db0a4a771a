# Reads certificates from places that may hold their keys too.

# Passes on whole certificate blocks alone, so that no key leaves the node, however it shares a file or a line with one.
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

from_base64() { printf '%s\n' "$1" | if has_command base64; then base64 -d; else openssl base64 -d -A; fi; }
