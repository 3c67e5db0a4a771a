# Prints the public half of a service-account key. Nothing here writes.

emit_token_key() { [ ! -f "$root$1" ] || emit_public_key "token-key $1" "$root$1"; }
