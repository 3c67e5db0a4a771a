# Reads a kubeconfig of the kubelet's. Nothing here writes, and no key, token or password is printed.

# Prints "line" before each line of the file, with a number in place of every word but a few keys. Equal words get equal
# numbers, so the YAML keeps its shape and its references. "path" and "data" lines say what some of the numbers stand for.
# shellcheck disable=SC2016
masking='
function end_data() { if (data != "") print "data", data_id, data; data = ""; in_data = 0 }
function id_of(word) { if (!(word in ids)) ids[word] = "w" (++count); return ids[word] }
{
  rest = $0; out = ""; in_comment = 0
  sub(/\r$/, "", rest)
  if (NR == 1) sub("^\357\273\277", "", rest)
  while (match(rest, /([^]{},:"\047 \t\\[]|\\.)+/)) {
    word = substr(rest, RSTART, RLENGTH)
    out = out substr(rest, 1, RSTART - 1)
    rest = substr(rest, RSTART + RLENGTH)
    if (word ~ /^#/) in_comment = 1
    is_key = !in_comment && rest ~ /^["\047]?[ \t]*:/
    if (is_key) end_data()
    if (is_key && word ~ /^(current-context|(context|cluster|user)s?|name|client-(certificate|key)(-data)?|certificate-authority)$/) {
      out = out word
      in_data = word == "client-certificate-data"
      if (word !~ /^(client-certificate|client-key|certificate-authority)$/) continue
      match(rest, /^["\047]?[ \t]*:[ \t]*/)
      out = out substr(rest, 1, RLENGTH)
      rest = substr(rest, RLENGTH + 1)
      if (match(rest, /^("[^"\\]+"|\047[^\047]+\047)/)) path = substr(rest, 2, RLENGTH - 2)
      else if (match(rest, /^[A-Za-z0-9_.\/]([^,} \t]| +[^,} \t#])*/)) path = substr(rest, 1, RLENGTH)
      else continue
      rest = substr(rest, RLENGTH + 1)
      out = out (path == "null" ? path : id_of(word " " path))
      # A key that was pasted in place of its name stays here too.
      if (path !~ /^null$|^LS0t|BEGIN/) print "path", id_of(word " " path), word, path
    } else if (word ~ /^(-|---|\.\.\.|[|>][-+]?|<<|null|!!binary|%YAML|1\.1)$/) {
      out = out word
    } else if (word ~ /^[#&*]/) {
      out = out substr(word, 1, 1) id_of(substr(word, 2))
    } else {
      out = out id_of(word)
      if (in_data && !in_comment) { if (data == "") data_id = id_of(word); data = data word }
    }
  }
  print "line", "|" out rest
}
END { end_data() }'

# say_kubeconfig LABEL PATH
say_kubeconfig() {
  say_file "$1" "$2" && has awk && masked=$(awk "$masking" <"$root$2") || return 0
  while read -r kind id value; do
    case $kind in
      path)
        resolve "${value#* }" "${2%/*}"
        say_file "$1 $id" "$resolved" || continue
        [ "${value%% *}" != client-certificate ] || say_certificates_in "$1 $id" "$resolved"
        ;;
      data)
        has base64 || has openssl || continue
        section "$1 $id certificates"
        from_base64 "$value" 2>/dev/null | only_certificates
        ;;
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
