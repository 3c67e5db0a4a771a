# One request to this node's API server. It needs login.sh and process.sh of templates/node.

request_api() {
  has_https_client || fail no-https-client
  # While the API server is down, any user of the node can open its port.
  find_host_process kube-apiserver || fail api-not-running
  use_login "$login_kind" "$login_first" "$login_second" || fail no-login-key "$login_first"
  # The API server indents its answers to curl, which doubles their size.
  https_header='User-Agent: certlet' https_seconds=$seconds
  https_request "$method" "$address" "$path" "$body" "$content_type"
  # A script's output is limited, the link may be slow, and lists compress well.
  if [ "${#response}" -gt 50000 ] && has_command gzip && has_command base64; then
    section compressed-response
    printf '%s' "$response" | gzip -1 | base64
  else
    emit response "$response"
  fi
}
