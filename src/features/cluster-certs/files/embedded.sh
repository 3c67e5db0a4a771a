# Finds the values that a kubeconfig embeds, and replaces its pair. Every other byte of the file stays, and no key leaves the node.

# The file is one record, so its line ends stay. next_value finds the next value of a FIELD-data outside a comment, and
# splits the text up to its end into before, field, separator and value. By default, the fields are those of a pair.
embedded_scan='
function next_value() {
  for (before = ""; match(rest, pattern); before = before found) {
    before = before substr(rest, 1, RSTART - 1)
    found = substr(rest, RSTART, RLENGTH)
    rest = substr(rest, RSTART + RLENGTH)
    line = before
    while ((at = index(line, "\n")) > 0) line = substr(line, at + 1)
    if (line ~ /(^|[ \t]|^\357\273\277)#/ || line ~ /[-A-Za-z0-9_]$/ || rest ~ /^\\/) continue
    field = substr(found, 1, index(found, "-data") - 1)
    separator = substr(found, length(field "-data") + 1)
    match(separator, /[A-Za-z0-9+\/=]/)
    value = substr(separator, RSTART)
    separator = substr(separator, 1, RSTART - 1)
    return ++number
  }
}
BEGIN {
  RS = "\001"
  pattern = (fields == "" ? "client-(certificate|key)" : fields) "-data[\"\047]?[ \t]*:[ \t\r\n]*[\"\047]?[A-Za-z0-9+/=]+"
}'

# shellcheck disable=SC2016
embedded_list='{ rest = $0; while (next_value()) print number, field, value }'

# The first record, from standard input, is the new key. With a path, both fields name that file instead.
# shellcheck disable=SC2016
embedded_edit='
NR == 1 { key = $0; gsub(/[ \n]/, "", key); next }
path != "" || key != "" {
  for (rest = $0; next_value(); out = out before field suffix separator value) {
    suffix = "-data"
    if (number == certificate_at) value = certificate
    else if (number == key_at) value = key
    else continue
    if (path != "") { suffix = ""; value = path }
  }
  printf "%s", out before rest
}'

# find_embedded KUBECONFIG CERTIFICATE PUBLIC_KEY sets $certificate_at and $key_at to the numbers of the two values, and
# $key_text to the key. It fails unless each is there once, and whole.
find_embedded() {
  certificate_at='' key_at='' key_text=''
  has_command awk && embedded_values=$(awk "$embedded_scan$embedded_list" <"$root$1") || return 1
  embedded_certificate=$2 embedded_public_key=$3
  with_listed "$embedded_values" match_embedded
  case $certificate_at:$key_at in :* | *: | *' '*) return 1 ;; esac
  key_text=$(from_base64 "$key_text" 2>/dev/null | { read_key && echo "$key_text"; }) && key_text=$key_text$newline
}

# With several users, the key is known by its public half.
match_embedded() {
  for embedded_value in "$@"; do
    embedded_number=${embedded_value%% *} embedded_data=${embedded_value##* }
    case $embedded_value in
      *' client-certificate '*)
        from_base64 "$embedded_data" 2>/dev/null | holds_certificate "$embedded_certificate" || continue
        certificate_at="${certificate_at:+$certificate_at }$embedded_number"
        ;;
      *)
        [ $# = 2 ] || [ "$(public_key_of "$embedded_data")$newline" = "$embedded_public_key" ] || continue
        key_at="${key_at:+$key_at }$embedded_number" key_text=$embedded_data
        ;;
    esac
  done
}

public_key_of() { from_base64 "$1" 2>/dev/null | openssl pkey -passin pass: -pubout 2>/dev/null; }

to_base64() { if has_command base64; then base64; else openssl base64; fi; }

# awk_to FILE AWK_ARGUMENT… Not every awk reports a short write, and cat does; but a pipe hides awk's own failure.
awk_to() {
  awk_output=$1
  shift
  [ -z "$({ { awk "$@" || echo failed >&3; } | cat >"$awk_output" || echo failed >&3; } 3>&1)" ]
}

# edit_embedded AWK_OPTION… writes the draft.
edit_embedded() {
  awk_to "$draft" -v "certificate_at=$certificate_at" -v "key_at=$key_at" "$@" "$embedded_scan$embedded_edit" - "$root$file_path"
}

# embed_pair CERTIFICATE_DATA KEY_FILE
embed_pair() { read_key <"$root$2" && echo "${key_text%?}" | to_base64 | edit_embedded -v "certificate=$1"; }

# refer_to_pair PATH
refer_to_pair() { echo | edit_embedded -v "path=$1"; }
