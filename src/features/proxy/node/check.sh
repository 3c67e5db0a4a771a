# Asks a proxy for a tunnel, from the node. The request goes through a pipe, and only the answer's status is printed.

# Prints its PID, and then replaces itself with a client that is connected to the proxy.
connect_to_proxy() {
  # shellcheck disable=SC2016
  case $tool in
    bash)
      set -- bash -c 'exec 3<>"/dev/tcp/$0/$1" && IFS= read -r -d "" -n "$2" r && printf %s "$r" >&3 && exec cat <&3' \
        "$proxy_host" "$proxy_port" $((${#1} + 1))
      ;;
    nc) set -- nc "$proxy_host" "$proxy_port" ;;
    openssl)
      # shellcheck disable=SC2086
      set -- openssl s_client -quiet -verify_quiet -verify_return_error -CAfile /dev/fd/3 -connect "$proxy_address" $tls_name
      ;;
  esac
  exec sh -c 'echo $$; exec "$@" 2>&1' sh "$@"
}

# The CA and the system's roots, where Go looks for them.
print_roots() {
  echo "$ca_text"
  cat /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem /etc/ssl/cert.pem
}

# The sleep keeps the connection open: squid takes the end of the input for a client that has left.
send_request() {
  { [ "$tool" != openssl ] || print_roots; } | { { echo "$1" && exec sleep "$wait_seconds"; } | connect_to_proxy "$1" & } 3<&0
}

# Sets $status from a line of the proxy's answer, or of the client's error message.
parse_status() {
  case $1 in
    HTTP/1.[01]' '[1-5][0-9][0-9]*) status=${1#* } && status=${status%"${status#???}"} ;;
    *'onnection refused'*) status=refused ;;
    *'not known'* | *'bad address'* | *'name resolution'* | *'No address'*) status='unknown-name' ;;
    *'unreachable'* | *'No route'* | *'timed out'*) status='no-route' ;;
    *'verify error'*) status=untrusted ;;
    *'reset by peer'*) status=closed ;;
    # openssl prints its own messages before the answer.
    *) [ "$tool" = openssl ] || status='not-http' ;;
  esac
}

read_status() {
  read -r connection
  read_clock
  deadline=$((now + wait_seconds)) status=
  (sleep "$wait_seconds" && kill "$connection") >/dev/null &
  while [ -z "$status" ] && { IFS= read -r line || [ -n "$line" ]; }; do parse_status "$line"; done
  kill "$connection" $!
  read_clock
  if [ "$now" -lt "$deadline" ]; then echo "${status:-closed}"; else echo "${status:-silent}"; fi
}

# With exec, no background process keeps the SSH session's standard error open.
status_of() (
  exec 2>/dev/null
  send_request "$1" | read_status
)

# Prints the headers that come through a tunnel. The proxy's URL goes through a pipe.
ask_through_tunnel() (
  exec 2>/dev/null
  print_roots | {
    echo "proxy = \"$proxy_url\"" |
      curl -q -K - -gsI --noproxy '' --max-time "$wait_seconds" --cacert /dev/fd/3 "$@" "$tunnel_url"
  } 3<&0
)

# A proxy that intercepts TLS grants any tunnel, and refuses inside it. curl's 60 is a certificate that it does not trust.
check_tunnel() {
  headers=$(ask_through_tunnel)
  if [ $? = 60 ]; then
    [ -z "$is_public" ] || status=intercepts
    headers=$(ask_through_tunnel -k)
  fi
  case $headers in *"$newline"[Xx]-[Ss]quid-[Ee]rror:*) parse_status "HTTP/1.${headers##*"$newline"HTTP/1.}" ;; esac
}

check_proxy() {
  require_builtins
  for tool in $tools ''; do [ -z "$tool" ] || ! has_command "$tool" || break; done
  [ -n "$tool" ] || { emit status no-tool && return; }
  status=$(status_of "$request")
  # A proxy that waits for a slow upstream still answers a request that it need not forward.
  if [ "$status" = silent ]; then
    case $(status_of "$options_request") in [1-5]*) status=slow ;; esac
  fi
  case $status in 2??) [ -z "$tunnel_url" ] || ! has_command curl || check_tunnel ;; esac
  emit status "$status"
}
