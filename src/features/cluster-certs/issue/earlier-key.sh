# Shows that this host holds a private key, by signing $challenge with it. Nothing here writes.

sign_challenge() {
  section "proof $id"
  echo "$challenge" | openssl dgst -sha256 -hex -passin pass: -sign "$1"
}

# Each line of $keys is: ID KIND PATH. Every key that a kubeconfig embeds signs, and the operator picks the right one.
prove_keys() {
  while read -r id kind path; do
    if [ "$kind" = files ]; then
      sign_challenge "$root$path"
      continue
    fi
    awk "$masking" "$root$path" | while read -r field _ value; do
      [ "$field" != client-key-data ] || from_base64 "$value" | sign_challenge /dev/fd/3 3<&0
    done
  done <<END
$keys
END
}
