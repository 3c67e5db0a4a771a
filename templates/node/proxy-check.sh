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
  [ "$way" = openssl ] || return 0
  echo "$ca_text"
  cat /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem /etc/ssl/cert.pem
}

# The sleep keeps the line open: squid takes the end of the input for a client that has left.
send_request() {
  print_roots | { { echo "$1" && exec sleep "$patience"; } | connect_to_proxy "$1"; } 3<&0 &
}

read_status() {
  read -r connection
  tick
  deadline=$((now + patience))
  (sleep "$patience" && kill "$connection") >/dev/null 2>&1 &
  IFS= read -r line
  kill "$connection" $!
  tick
  case $line in
    HTTP/1.[01]' '[1-5][0-9][0-9]*) line=${line#* } && echo "${line%"${line#???}"}" ;;
    '') if [ "$now" -lt "$deadline" ]; then echo closed; else echo silent; fi ;;
    *'onnection refused'*) echo refused ;;
    *'not known'* | *'bad address'* | *'name resolution'* | *'No address'*) echo unknown-name ;;
    *'unreachable'* | *'No route'* | *'timed out'*) echo no-route ;;
    *'verify error'*) echo untrusted ;;
    *'reset by peer'*) echo closed ;;
    *) echo not-http ;;
  esac
}

check_proxy() {
  require_builtins
  for way in $ways ''; do [ -z "$way" ] || ! has "$way" || break; done
  [ -n "$way" ] || { say status no-way && return; }
  status=$({ send_request "$request" | read_status; } 2>/dev/null)
  # A proxy that waits for a slow upstream still answers what it need not pass on.
  if [ "$status" = silent ]; then
    case $({ send_request "$own_request" | read_status; } 2>/dev/null) in [1-5]*) status=slow ;; esac
  fi
  say status "$status"
}
