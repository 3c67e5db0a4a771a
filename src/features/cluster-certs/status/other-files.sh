# The certificates under /etc/kubernetes. Nothing here writes.

# A kubeconfig's fields are decoded here, because the one for a certificate may hold its key too.
print_embedded_certificates() {
  grep -Eo "certificate(-authority)?-data\"?: *[\"']?[A-Za-z0-9+/=]+" "$1" | while read -r field; do
    from_base64 "${field##*[!A-Za-z0-9+/=]}"
    echo
  done
}

emit_kubernetes_certificates() {
  top=$root/etc/kubernetes
  [ -d "$top" ] || return 0
  # Files under 1 MiB, which is 2048 blocks. certlet's own folder holds only pairs that are not in use.
  found=$(find -L "$top" -path "$top/*/certlet" -prune -o -type f -size -2048 -print) || emit unreadable /etc/kubernetes
  printf '%s\n' "$found" | sort | while IFS= read -r file; do
    [ -f "$file" ] || continue
    if [ ! -r "$file" ]; then
      emit unreadable "${file#"$root"}"
    elif grep -Eq -e '-BEGIN CERTIFICATE-|certificate(-authority)?-data"?: *.?[A-Za-z0-9]' "$file"; then
      emit file "${file#"$root"}$newline"
      { cat "$file" && echo && print_embedded_certificates "$file"; } | only_certificates
    fi
  done
}
