# Signs certificates with a CA key that stays where it is. Nothing here writes.

# Each line of $requests is: ID HASH BASE64 KEY_FILE.
sign_requests() {
  while read -r id hash body key_file; do
    section "signature $id"
    from_base64 "$body" | openssl dgst "-$hash" -hex -passin pass: -sign "$root$key_file"
  done <<END
$requests
END
}
