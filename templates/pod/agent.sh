# shellcheck shell=sh disable=SC2034,SC2154
# A node pod's loop. It runs the scripts that appear in one Secret, and writes their replies to another.
# src/lib/transport/pod/agent.ts sets the parameters and adds node/https.sh.

account=$1 work=$2/certlet root=''
newline='
'
objects=/api/v1/namespaces/$namespace
# systemctl does nothing where it detects a chroot.
export SYSTEMD_IGNORE_CHROOT=1
export CERTLET_SESSION=$$

has_command() { command -v "$1" >/dev/null 2>&1; }

# The kubelet reports this as the container's termination message.
give_up() {
  echo "$1" >&2
  exit 1
}

read_clock() {
  if { read -r now _ </proc/uptime; } 2>/dev/null; then now=${now%.*}; else now=$(date +%s); fi
}

# --- The API server

# The kubelet's own server comes first, because it needs neither kube-proxy nor the cluster's DNS.
find_servers() {
  servers=
  for file in /etc/kubernetes/kubelet.conf /var/lib/kubelet/kubeconfig; do
    server=$(sed -n 's|^ *server: *["'\'']*https://\([][A-Za-z0-9.:-]*\).*|\1|p' "${CERTLET_SANDBOX_ROOT-}$file" 2>/dev/null)
    server=${server%%"$newline"*}
    case ${server##*]} in *:*) servers="$servers$server " ;; *) servers=$servers${server:+$server:443 } ;; esac
  done
  case ${KUBERNETES_SERVICE_HOST-} in
    *:*) servers="${servers}[$KUBERNETES_SERVICE_HOST]:$KUBERNETES_SERVICE_PORT " ;;
    ?*) servers="$servers$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT " ;;
  esac
}

next_server() { servers="${servers#* }${servers%% *} "; }

# The kubelet replaces the token now and then. curl reads it from a file, since any user can read a process's arguments.
read_token() {
  read -r token <"$account/token"
  [ "$https_header" != "Authorization: Bearer $token" ] || return 0
  https_header="Authorization: Bearer $token"
  echo "header = \"$https_header\"" >"$work/curl"
}

# request METHOD PATH [MERGE_PATCH] prints the response as it arrives.
request() {
  https_method=$1 https_path=$objects/$2 https_body=${3-} https_address=${servers%% *}
  https_type=application/merge-patch+json https_ca=$account/ca.crt https_seconds=$((watch_seconds + 5))
  if has_command curl; then
    printf '%s' "$https_body" | curl -q -gisN -K "$work/curl" -A certlet --noproxy '*' --cacert "$https_ca" \
      --connect-timeout 3 -m "$https_seconds" -X "$1" \
      ${3:+-H "Content-Type: $https_type" -H Expect: --data-binary @-} "https://$https_address$https_path"
  else
    send_with_openssl
  fi 2>/dev/null
}

# Repeats a request until it succeeds, or the loop has ended. A full Secret refuses a write until certlet has read it.
write_patiently() {
  while kill -0 $$ 2>/dev/null; do
    case $(request "$@") in
      HTTP/1.?' 2'* | 'HTTP/2 2'*) return 0 ;;
      HTTP/1.?' 422'* | 'HTTP/2 422'*) sleep 0.1 2>/dev/null || sleep 1 ;;
      *) next_server; sleep 1; read_token ;;
    esac
  done
  return 1
}

# --- Scripts

# What a script starts must outlive the pod. Under systemd a transaction moves to a scope of its own.
leave_cgroup() {
  [ -z "${CERTLET_SANDBOX_ROOT-}" ] || return 0
  [ -d /run/systemd/system ] && has_command busctl && return
  set -- /sys/fs/cgroup/cgroup.procs
  [ -e "$1" ] || set -- /sys/fs/cgroup/*/cgroup.procs
  for file; do echo 0 >"$file"; done 2>/dev/null
}

# Prints the script's output, a line with its exit status, and its errors.
run_script() {
  errors=$({ echo "$1" | base64 -d | gzip -dc | { leave_cgroup; exec /bin/sh -s; } >&3 3>&-; } 2>&1)
  printf '\n%s exit %s\n%s' "$name" "$?" "$errors"
} 3>&1 8<&- 9<&-

# answer NUMBER SCRIPT. The reply's last part is the one that is not full.
answer() {
  run_script "$2" | head -c "$reply_bytes" | gzip -1 >"$work/$1"
  index=0
  while :; do
    part=$(dd if="$work/$1" bs="$part_bytes" skip="$index" count=1 2>/dev/null | base64 | tr -d '\n')
    write_patiently PATCH "secrets/$name-out" "{\"data\":{\"out-$1.$index\":\"$part\"}}" || break
    case ${#part}:$part in "$((part_bytes * 4 / 3))":*[!=]) index=$((index + 1)) ;; *) break ;; esac
  done
  rm -f "$work/$1"
}

# A script stays in the Secret until it is answered, so it appears in many events.
start_once() {
  case $1 in '' | *[!0-9]*) return ;; esac
  eval "[ -z \"\${started_$1-}\" ] && started_$1=1" || return 0
  answer "$@" </dev/null >/dev/null 2>&1 &
}

# --- The loop

# The keys and values of a Secret's data hold no quote, so an event is split at its quotes.
read_event() {
  IFS=\"
  set -f
  # shellcheck disable=SC2086
  set -- $1
  set +f
  unset IFS
  while [ $# -ge 3 ]; do
    case $1 in
      in-*) start_once "${1#in-}" "$3" ;;
      heartbeat) [ "$3" = "$heartbeat" ] || { heartbeat=$3 && read_clock && heard_at=$now; } ;;
    esac
    shift
  done
}

# Succeeds if the API server answered. A watch from version 0 begins with the Secret as it is.
watch_once() {
  read_token
  request GET "secrets?watch=1&resourceVersion=0&timeoutSeconds=$watch_seconds&fieldSelector=metadata.name%3D$name-in" \
    >"$work/events" &
  answered=
  while IFS= read -r event; do
    case $event in
      '{"type":"DELETED"'*) exit 0 ;;
      '{"type":"ADDED"'* | '{"type":"MODIFIED"'*) answered=1 && read_event "$event" ;;
    esac
  done <"$work/events"
  [ -n "$answered" ]
}

# The ServiceAccount owns the other objects.
remove_objects() {
  write_patiently DELETE "serviceaccounts/$name"
  exit 0
}

for program in base64 gzip mkfifo; do has_command "$program" || give_up "the node has no $program"; done
has_https_client || give_up 'the node has neither curl nor openssl'
find_servers
# It will hold the token and the replies, and some runtimes let any user of the node into a pod's /dev/shm.
mkdir -m 700 "$work" && mkfifo "$work/events" || exit
read_clock
heartbeat='' heard_at=$now give_up_at=$((now + first_contact_seconds))
while :; do
  if watch_once; then
    read_clock
    [ $((now - heard_at)) -lt "$silence_seconds" ] || remove_objects
    give_up_at=$((now + outage_seconds))
  else
    read_clock
    [ "$now" -lt "$give_up_at" ] || give_up "no API server answers the pod at: $servers"
    # certlet cannot be heard while the API server is away.
    heard_at=$now
    next_server
    sleep 1
  fi
done
