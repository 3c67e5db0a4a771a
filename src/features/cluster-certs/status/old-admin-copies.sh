# The logins and the CAs in ~/.kube/config of the node's users. Nothing here writes, and no key is printed.

# Prints "USER CERTIFICATE" for each login, "+ KEY" for each key, and "@CLUSTER CA" for each cluster.
# A name is known only in the form that kubectl and kubeadm write.
# shellcheck disable=SC2016
kubeconfig_logins='
function print_ca(cluster) { if (ca != "") print "@" cluster, ca; ca = "" }
{ sub(/\r$/, ""); servers += gsub(/server"?:/, "&") }
/^  name: [A-Za-z0-9][^ ]*$/ { print_ca($2) }
/^- / { name = "?"; print_ca("?") }
match($0, /certificate-authority-data"?: *["\047]?[A-Za-z0-9+\/=]+/) {
  print_ca("?")
  ca = substr($0, RSTART, RLENGTH)
  sub(/.*[^A-Za-z0-9+\/=]/, "", ca)
}
/^- name: [A-Za-z0-9][^ ]*$/ { name = $3 }
{
  while (match($0, /client-(certificate|key)-data"?: *["\047]?[A-Za-z0-9+\/=]+/)) {
    data = substr($0, RSTART, RLENGTH)
    $0 = substr($0, RSTART + RLENGTH)
    owner = data ~ /^client-key/ ? "+" : name
    sub(/.*[^A-Za-z0-9+\/=]/, "", data)
    print (owner == "" ? "?" : owner), data
  }
}
/^- name:|^  name:|"name":/ { names++ }
END { print_ca("?"); print "-", (servers == 1 && names <= 3 ? "one" : "several") }'

emit_user_kubeconfigs() {
  [ -f "$root/etc/passwd" ] || return 0
  # The user who logged in may come from a directory service, and so not be in the file.
  { cat "$root/etc/passwd" && [ -z "$root" ] && getent passwd "${SUDO_USER:-root}"; } 2>/dev/null |
    cut -d: -f6 | sort -u | while IFS= read -r home; do
    file=${home%/}/.kube/config
    # Files under 1 MiB, which is 2048 blocks.
    if [ -f "$root$file" ] && [ -n "$(find -L "$root$file" -size -2048)" ]; then emit_logins "$file"; fi
  done
}

emit_logins() {
  awk "$kubeconfig_logins" <"$root$1" | while read -r user data; do
    if [ "$user" = - ]; then
      [ "$data" = several ] || emit single-context "$1"
    elif [ "$user" = + ]; then
      emit public-key "$1$newline"
      from_base64 "$data" 2>/dev/null | openssl pkey -passin pass: -pubout 2>/dev/null
    elif [ "${user#@}" != "$user" ]; then
      emit cluster "$1$newline${user#@}$newline"
      from_base64 "$data" 2>/dev/null | only_certificates
    else
      emit login "$1$newline$user$newline"
      from_base64 "$data" 2>/dev/null | only_certificates
    fi
  done
}
