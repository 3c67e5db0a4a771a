# Proves which CAs a node's processes use. These are probes, as in probes.sh.

# accepts_cas HOST:PORT [+NAME | -NAME]…: whether the server names (+) these CAs, and not (-) those, when it asks a
# client for a certificate. A NAME is "HEX SUBJECT": each openssl prints a subject in its own way, but not its DER.
accepts_cas() {
  accepted=$(print_handshake "$1" "$https_seconds" -msg | sed -n '/^<<<.*CertificateRequest/,/^[<>]/s/^ //p' | tr -d ' \n')
  why='it asks for no client certificate'
  [ -n "$accepted" ] || return 1
  [ -z "$is_baseline" ] || return 0
  shift
  for ca_name; do
    ca_hex=${ca_name%% *}
    case $accepted in *"${ca_hex#?}"*) ca_sign=+ why="it still trusts" ;; *) ca_sign=- why="it does not trust" ;; esac
    why="$why ${ca_name#* }"
    [ "$ca_sign${ca_hex#?}" = "$ca_hex" ] || return 1
  done
}

# verifies_with HOST:PORT CA_PEM SUBJECT: whether a client that has only this CA accepts the chain that is served.
verifies_with() {
  [ -z "$is_baseline" ] || return 0
  verified=$(export SSL_CERT_DIR=/dev/null && echo "$2" | print_handshake "$1" "$https_seconds" -CAfile /dev/fd/3 3<&0)
  why="a client that trusts only $3 would reject it"
  case $verified in *'BEGIN CERTIFICATE'*'Verify return code: 0 '*) ;; *) return 1 ;; esac
}

# refuses_earlier LEAF CA_PEM STATUS REQUEST…, with the pair that a renewal replaced, if this CA signed it.
# STATUS is empty for a server that refuses in the handshake.
refuses_earlier() {
  [ -z "$is_baseline" ] || return 0
  earlier_leaf=$1 earlier_ca=$2 refusal=$3
  shift 3
  for earlier_pair in "$previous_dir"*/"$earlier_leaf.pem"; do
    echo "$earlier_ca" | SSL_CERT_DIR=/dev/null openssl verify -CAfile /dev/fd/3 "$earlier_pair" 3<&0 || continue
    use_login files "${earlier_pair#"$root"}" "${earlier_pair#"$root"}"
    "$@"
    why="it still accepts the earlier $earlier_leaf"
    [ -n "$http_status" ] || why='no answer'
    [ "$http_status" = "$refusal" ] || return 1
  done
}

# signs_as_declared MANIFEST. The earlier process looks healthy until the kubelet replaces its pod.
signs_as_declared() {
  is_running controller || return 1
  [ -z "$is_baseline" ] || return 0
  why='the kubelet has not replaced its pod'
  [ "$(tr '\0' '\n' <"$root/proc/$host_pid/cmdline" | kept_signers)" = "$(sed 's/#.*//' "$root$1" | kept_signers)" ]
}

kept_signers() { grep -o '/certlet/ca/[0-9a-f]*\.crt' | sort -u; }
