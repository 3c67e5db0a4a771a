# Shows that this host holds a private key, by signing $challenge with it. Nothing here writes.

sign_challenge() { echo "$challenge" | openssl dgst -sha256 -hex -passin pass: -sign "$1"; }

# prove_key ID LOGIN…, with the arguments of use_login. A key that is missing gives no proof, and is no error.
prove_key() {
  section "proof $1"
  shift
  use_login "$@" || return 0
  if [ -n "$client_key" ]; then sign_challenge "$root$client_key"; else echo "$client_key_pem" | sign_challenge /dev/fd/3 3<&0; fi
  return 0
}
