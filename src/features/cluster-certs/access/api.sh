# Requests to this node's API server. It needs login.sh and process.sh of templates/node.

request_api() {
  has_https_client || fail no-https-client
  # While the API server is down, any user of the node can open its port.
  find_host_process kube-apiserver || fail api-not-running
  use_login "$login_kind" "$login_first" "$login_second" || fail no-login-key "$login_first"
  # The API server indents its answers to curl, which doubles their size.
  https_header='User-Agent: certlet' https_seconds=$seconds
  read_clock
  # How long and how many bytes also_get may take. Even as base64, those fit in a script's output.
  reads_end=$((now + 2)) room=3000000
  https_request "$method" "$address" "$path" "$body" "$content_type" || room=0
  room=$((room - ${#response}))
  emit_response ''
}

# also_get ID PATH. Fails once there is no time or room for more, and certlet asks again for the rest.
also_get() {
  read_clock
  [ "$room" -gt 0 ] && [ "$now" -lt "$reads_end" ] || return 1
  https_seconds=2
  https_get "$address" "$2"
  room=$((room - ${#response}))
  # A client that ran out of time has only a part of the answer.
  read_clock
  [ "$room" -gt 0 ] && [ "$now" -lt "$reads_end" ] && emit_response "also $1 "
}

# emit_response PREFIX
emit_response() {
  # A script's output is limited, the link may be slow, and lists compress well.
  if [ "${#response}" -gt 50000 ] && has_command gzip && has_command base64; then
    section "$1compressed-response"
    printf '%s' "$response" | gzip -1 | base64
  else
    emit "$1response" "$response"
  fi
}
