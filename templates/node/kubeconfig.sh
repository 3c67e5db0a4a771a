# Reads a kubeconfig. Nothing here writes, and no key, token or password is printed.
# Uses: kubelet

reported_files=

# emit_file LABEL PATH. Adds a line to $reported_files. Fails if there is nothing to read.
emit_file() {
  reported_files=$reported_files$2$newline
  emit "$1 path" "$2"
  if [ "$root$2" -ef "$pki/kubelet.crt" ] || [ "$root$2" -ef "$pki/kubelet.key" ]; then section "$1 serving-pair"; fi
  if [ -f "$root$2" ] && [ -s "$root$2" ]; then
    [ -r "$root$2" ]
    return
  fi
  if [ -f "$root$2" ]; then emit "$1 fault" empty; elif [ -d "$root$2" ]; then emit "$1 fault" folder; else emit_if_missing "$@"; fi
  return 1
}

emit_if_missing() {
  emit "$1 path" "$2"
  [ ! -e "$root$2" ] || return 0
  if [ -L "$root$2" ]; then emit "$1 fault" dangling; else emit "$1 fault" missing; fi
}

# Prints "line" before each line of the file, with a number in place of every word but a few keys. Equal words get equal
# numbers, so the YAML keeps its shape and its references. Lines that begin with a key say what its number stands for.
# shellcheck disable=SC2016
masking='
function end_data() { if (data != "") print in_data, data_id, data; data = ""; in_data = "" }
function id_of(word) { if (!(word in ids)) ids[word] = "w" (++count); return ids[word] }
{
  rest = $0; out = ""; in_comment = 0
  sub(/\r$/, "", rest)
  if (NR == 1) sub("^\357\273\277", "", rest)
  while (match(rest, /([^]{},:"\047 \t\\[]|\\[^\047])+/)) {
    word = substr(rest, RSTART, RLENGTH)
    out = out substr(rest, 1, RSTART - 1)
    rest = substr(rest, RSTART + RLENGTH)
    if (word ~ /^#/ && gsub(/"/, "&", out) % 2 == 0) in_comment = 1
    is_key = !in_comment && rest ~ /^["\047]?[ \t]*:/
    if (is_key) end_data()
    if (is_key && word ~ /^(current-context|(context|cluster|user)s?|name|server|(client-certificate|client-key|certificate-authority)(-data)?)$/) {
      out = out word
      if (word ~ /-data$/) in_data = word
      if (word !~ /^(server|client-certificate|client-key|certificate-authority)$/) continue
      match(rest, /^["\047]?[ \t]*:[ \t]*/)
      out = out substr(rest, 1, RLENGTH)
      rest = substr(rest, RLENGTH + 1)
      if (match(rest, /^("[^"\\]+"|\047[^\047]+\047)/)) path = substr(rest, 2, RLENGTH - 2)
      else if (match(rest, /^[A-Za-z0-9_.\/]([^,} \t]| +[^,} \t#])*/)) path = substr(rest, 1, RLENGTH)
      else continue
      rest = substr(rest, RLENGTH + 1)
      out = out (path == "null" ? path : id_of(word " " path))
      # A key that was pasted in place of its name stays here too.
      if (path !~ /^null$|^LS0t|BEGIN/) print word, id_of(word " " path), path
    } else if (word ~ /^(-|---|\.\.\.|[|>][1-9]?[-+]?|<<|null|!!binary|%YAML|1\.1)$/) {
      out = out word
    } else if (word ~ /^[#&*]/) {
      out = out substr(word, 1, 1) id_of(substr(word, 2))
    } else {
      out = out id_of(word)
      if (in_data != "" && !in_comment) { if (data == "") data_id = id_of(word); data = data word }
    }
  }
  print "line", "|" out rest
}
END { end_data() }'

# emit_embedded LABEL FIELD BASE64
emit_embedded() {
  if [ "$2" = client-key-data ]; then
    from_base64 "$3" 2>/dev/null | emit_public_key "$1 public-key" /dev/stdin
  else
    section "$1 certificates"
    from_base64 "$3" 2>/dev/null | only_certificates
  fi
}

# emit_referenced LABEL FIELD PATH
emit_referenced() {
  emit_file "$1" "$3" || return 0
  case $2 in
    client-certificate) certificate_file=$3 && emit_certificates "$1 certificates" "$root$3" ;;
    certificate-authority) emit_certificates "$1 certificates" "$root$3" ;;
    # The kubelet writes its own pair as one file, and the usual node is spared a run of openssl.
    client-key) [ "$3" = "$certificate_file" ] || emit_public_key "$1 public-key" "$root$3" ;;
  esac
}

# emit_kubeconfig LABEL PATH. Leaves the output of $masking in $masked.
emit_kubeconfig() {
  masked=
  emit_file "$1" "$2" && has_command awk && masked=$(awk "$masking" <"$root$2") || return 0
  certificate_file=
  while read -r field id value; do
    case $field in
      line | '') ;;
      *-data) ! { has_command base64 || has_command openssl; } || emit_embedded "$1 $id" "$field" "$value" ;;
      # A URL with a user or a query may hold a password.
      server) case $value in *[@?]*) ;; http*://*) emit "$1 $id url" "$value" ;; esac ;;
      *) resolve_path "$value" "${2%/*}" && emit_referenced "$1 $id" "$field" "$resolved" ;;
    esac
  done <<END
$masked
END
  section "$1 masked"
  while IFS= read -r line; do
    case $line in 'line |'*) printf '%s\n' "${line#line |}" ;; esac
  done <<END
$masked
END
}
