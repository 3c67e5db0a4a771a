# Asks a proxy for a tunnel, from the node. The request goes through a pipe, and of the answer only the status is printed.

# Prints its own process's id, and becomes a connection to the proxy.
connect_to_proxy() {
  # shellcheck disable=SC2016
  case $way in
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

# The sleep keeps the line open: squid takes the end of the input for a client that has left.
send_request() {
  { [ "$way" != openssl ] || print_roots; } | { { echo "$1" && exec sleep "$patience"; } | connect_to_proxy "$1" & } 3<&0
}

# Sets $status from a line of the proxy's answer, or of the complaint that comes in its place.
understand() {
  case $1 in
    HTTP/1.[01]' '[1-5][0-9][0-9]*) status=${1#* } && status=${status%"${status#???}"} ;;
    *'onnection refused'*) status=refused ;;
    *'not known'* | *'bad address'* | *'name resolution'* | *'No address'*) status='unknown-name' ;;
    *'unreachable'* | *'No route'* | *'timed out'*) status='no-route' ;;
    *'verify error'*) status=untrusted ;;
    *'reset by peer'*) status=closed ;;
    # openssl has things of its own to say first.
    *) [ "$way" = openssl ] || status='not-http' ;;
  esac
}

read_status() {
  read -r connection
  read_clock
  deadline=$((now + patience)) status=
  (sleep "$patience" && kill "$connection") >/dev/null &
  while [ -z "$status" ] && { IFS= read -r line || [ -n "$line" ]; }; do understand "$line"; done
  kill "$connection" $!
  read_clock
  if [ "$now" -lt "$deadline" ]; then echo "${status:-closed}"; else echo "${status:-silent}"; fi
}

# By exec, so that nothing which lingers keeps a copy of the connection's own standard error.
status_of() (
  exec 2>/dev/null
  send_request "$1" | read_status
)

# Prints the headers that come through a tunnel. The proxy's URL goes through a pipe.
ask_through_tunnel() (
  exec 2>/dev/null
  print_roots | {
    echo "proxy = \"$proxy_url\"" |
      curl -q -K - -gsI --noproxy '' --max-time "$patience" --cacert /dev/fd/3 "$@" "$tunnel_url"
  } 3<&0
)

# A proxy that intercepts TLS grants any tunnel, and refuses inside it. curl's 60 is a certificate that it does not trust.
look_into_tunnel() {
  headers=$(ask_through_tunnel)
  if [ $? = 60 ]; then
    [ -z "$is_public" ] || status=intercepts
    headers=$(ask_through_tunnel -k)
  fi
  case $headers in *"$newline"[Xx]-[Ss]quid-[Ee]rror:*) understand "HTTP/1.${headers##*"$newline"HTTP/1.}" ;; esac
}

check_proxy() {
  require_builtins
  for way in $ways ''; do [ -z "$way" ] || ! has_command "$way" || break; done
  [ -n "$way" ] || { emit status no-way && return; }
  status=$(status_of "$request")
  # A proxy that waits for a slow upstream still answers what it need not pass on.
  if [ "$status" = silent ]; then
    case $(status_of "$own_request") in [1-5]*) status=slow ;; esac
  fi
  case $status in 2??) [ -z "$tunnel_url" ] || ! has_command curl || look_into_tunnel ;; esac
  emit status "$status"
}
