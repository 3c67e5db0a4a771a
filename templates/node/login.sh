# Chooses the client certificate of the requests that follow. No key is printed.
# Uses: https kubeconfig

# use_login files CERTIFICATE KEY, or: use_login embedded KUBECONFIG CERTIFICATE_PEM, or: use_login none
use_login() {
  client_cert='' client_key='' client_cert_pem='' client_key_pem=''
  case $1 in
    files) client_cert=$2 client_key=$3 ;;
    embedded) read_embedded_login "$2" "$3" ;;
  esac
}

# read_embedded_login KUBECONFIG CERTIFICATE_PEM. The certificate tells which of several users is meant.
read_embedded_login() {
  login_cert='' login_keys='' login_count=0
  # shellcheck disable=SC2013
  for login_part in $(awk "$masking" 2>/dev/null <"$root$1" | sed -n 's|^client-\([a-z]*\)-data w[0-9]* \([A-Za-z0-9+/=]*\).*|\1:\2|p'); do
    login_count=$((login_count + 1))
    case $login_part in key:*) login_keys="$login_keys ${login_part#*:}" ;; *) login_cert=${login_part#*:} ;; esac
  done
  if [ "$login_count" -le 2 ]; then
    client_cert_pem=$(from_base64 "$login_cert" 2>/dev/null) client_key_pem=$(from_base64 "${login_keys# }" 2>/dev/null)
  else
    client_cert_pem=$2 client_key_pem=$(key_of_certificate "$2" 2>/dev/null)
  fi
  [ -n "$client_cert_pem" ] && [ -n "$client_key_pem" ]
}

# Prints the one of $login_keys that belongs to a certificate.
key_of_certificate() {
  wanted=$(echo "$1" | openssl x509 -noout -pubkey) || return
  for login_part in $login_keys; do
    [ "$(from_base64 "$login_part" | openssl pkey -passin pass: -pubout)" = "$wanted" ] || continue
    from_base64 "$login_part"
    return
  done
}
