# One request to this node's API server. It needs templates/node/login.sh.

request_api() {
  has_https_client || fail no-https-client
  use_login "$login_kind" "$login_first" "$login_second" || fail no-login-key "$login_first"
  # The API server indents its answers to curl, which doubles their size.
  https_header='User-Agent: certlet' https_seconds=$seconds
  https_request "$method" "$address" "$path" "$body" "$content_type"
  # The output of a script is limited, and the pods of a large node come in one answer.
  if [ "${#response}" -gt 500000 ] && has_command gzip && has_command base64; then
    section compressed-response
    printf '%s' "$response" | gzip -1 | base64
  else
    emit response "$response"
  fi
}
