# HTTPS requests from the node, with a client certificate. src/core/node/https.ts reads the response.
# The login is the files $client_cert and $client_key, or else the texts $client_cert_pem and $client_key_pem, or none.

client_cert_pem='' client_key_pem='' https_header='' https_ca='' https_seconds=10

has_https_client() { has_command curl || { has_command openssl && has_command timeout; }; }

# https_request METHOD HOST:PORT PATH [BODY [CONTENT_TYPE]] sets $response to the whole response, and $http_status, which
# is empty without an answer. It succeeds on 2xx. $https_header adds a header. The peer is verified only with $https_ca.
https_request() {
  https_method=$1 https_address=$2 https_path=$3 https_body=${4-} https_type=${5:-application/json}
  if [ -n "$client_key_pem" ]; then
    # Pipes keep the key out of the list of processes, and off the disk.
    response=$(echo "$client_key_pem" | { echo "$client_cert_pem" | send_request /dev/fd/4 /dev/fd/3 4<&0; } 3<&0)
  else
    response=$(send_request "${client_cert:+$root$client_cert}" "${client_key:+$root$client_key}")
  fi
  case $response in
    HTTP/1.?' '[1-5][0-9][0-9]*) http_status=${response#* } && http_status=${http_status%%[!0-9]*} ;;
    *) http_status= ;;
  esac
  case $http_status in 2??) ;; *) return 1 ;; esac
}

# https_get HOST:PORT PATH
https_get() { https_request GET "$1" "$2"; }

# send_request CERTIFICATE_FILE KEY_FILE
send_request() { if has_command curl; then send_with_curl "$@"; else send_with_openssl "$@"; fi 2>/dev/null; }

send_with_curl() {
  set -- ${1:+--cert "$1" --key "$2"} ${https_header:+-H "$https_header"}
  if [ -n "$https_ca" ]; then set -- "$@" --cacert "$root$https_ca"; else set -- "$@" -k; fi
  [ -z "$https_body" ] || set -- "$@" -H "Content-Type: $https_type" -H Expect: --data-binary @-
  printf '%s' "$https_body" |
    curl -q -gis --http1.1 --noproxy '*' -m "$https_seconds" -X "$https_method" "$@" "https://$https_address$https_path"
}

send_with_openssl() {
  set -- ${1:+-cert "$1" -key "$2" -pass pass:}
  if [ -n "$https_ca" ]; then
    https_host=${https_address%:*} && https_host=${https_host#[} && https_host=${https_host%]}
    case $https_host in *:*) name_option=-verify_ip ;; *[!0-9.]*) name_option=-verify_hostname ;; *) name_option=-verify_ip ;; esac
    set -- "$@" -CAfile "$root$https_ca" -verify_return_error "$name_option" "$https_host"
  fi
  crlf=$(printf '\r')$newline
  headers="Host: $https_address$crlf${https_header:+$https_header$crlf}"
  [ -z "$https_body" ] || headers="${headers}Content-Type: $https_type${crlf}Content-Length: ${#https_body}$crlf"
  # The answer to HTTP/1.0 is never chunked.
  printf '%s' "$https_method $https_path HTTP/1.0$crlf$headers$crlf$https_body" |
    timeout "$https_seconds" openssl s_client -quiet -connect "$https_address" "$@"
}
