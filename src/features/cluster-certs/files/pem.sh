# Reads PEM from standard input, with no process of its own.

# Sets $joined to the lines, without their ends.
join_lines() {
  joined=
  while read -r line || [ -n "$line" ]; do joined=$joined${line%"${line##*[![:space:]]}"}; done
}

# holds_certificate BASE64: of a certificate's DER, however the file wraps its lines.
holds_certificate() {
  join_lines
  case $joined in *"-----$1-----"*) ;; *) return 1 ;; esac
}

# Sets $key_text to the first private key. Fails unless there is a whole one.
read_key() {
  key_text=
  while read -r line || [ -n "$line" ]; do
    line=${line%"${line##*[![:space:]]}"}
    case $line in
      *'-----BEGIN '*'PRIVATE KEY-----') key_text="-----BEGIN ${line##*-----BEGIN }$newline" ;;
      '-----END '*'PRIVATE KEY-----') [ -z "$key_text" ] || { key_text=$key_text$line$newline && return; } ;;
      *) [ -z "$key_text" ] || key_text=$key_text$line$newline ;;
    esac
  done
  key_text=
  return 1
}
