# shellcheck shell=sh disable=SC2154,SC2030,SC2031
# Starts and stops the process of a unit that has been loaded. Its PID is in /run/UNIT.pid, its log in /var/log/UNIT.log.
pki=/var/lib/kubelet/pki

# Every thread counts, as it does for systemd. A kubelet's main thread ends first, and the last one can hold port 10250
# for longer than the next kubelet takes to ask for it.
running() {
  [ -s "/run/$unit.pid" ] && read -r pid <"/run/$unit.pid" && grep -qs '^State:.[^ZX]' "/proc/$pid"/task/*/status
}

stop() {
  running || return 0
  kill -s "${kill_signal#SIG}" "$pid"
  while running; do sleep 0.005; done
  # A unit's session stands for its control group.
  [ "$unit" = kubelet ] || [ "$kill_mode" = process ] || ps -o pid= -s "$pid" | xargs -r kill -KILL 2>/dev/null || :
}

restart() { stop && start; }

for_unit() (unit=$1 && load && $2)

# Stops or restarts the unit, and with it those that Require it, are bound to it or are part of it.
with_dependents() {
  others=''
  [ "$unit" = kubelet ] || others=$(dependents)
  for other in $others; do for_unit "$other" stop; done
  $1 || return
  [ "$1" = stop ] || for other in $others; do for_unit "$other" start || :; done
}

start() {
  running && return
  [ ! -e "/run/$unit.start-limit-hit" ] || fail 1 "Job for $unit.service failed: start request repeated too quickly."
  [ -e "$loaded/$unit" ] || keep_loaded
  exports=''
  if [ -n "$environment$environment_files" ]; then
    exports=$(printf '%s\n' "$environment_files" |
      DEFAULTS=$environment UNSET=$unset_environment awk -f "$manager/quote.awk" -f "$manager/environment.awk") ||
      fail 1 "Job for $unit.service failed because of unavailable resources or another system error."
  fi
  umask 022 && cd / || exit
  if [ "$unit" = kubelet ]; then start_kubelet; else start_program; fi
}

start_program() {
  if [ "$type" != notify ]; then
    launch "$exec_start" && return
  fi
  python3 -IS "$manager/await-ready.py" "$unit" <<END || fail 1 "Job for $unit.service failed; see /var/log/$unit.log."
$(launch_script "$exec_start")
END
}

# The kubelet is /etc/kubernetes/run-kubelet where that exists, else a TLS listener that, like an older kubelet,
# makes itself a self-signed pair when it has none and reads the pair only at start.
start_kubelet() {
  if [ -x /etc/kubernetes/run-kubelet ]; then
    set -- /etc/kubernetes/run-kubelet
  else
    [ -e $pki/kubelet.crt ] || [ -e $pki/kubelet.key ] ||
      openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 \
        -subj "/CN=self-signed@$(date +%s)" -keyout $pki/kubelet.key -out $pki/kubelet.crt 2>/dev/null
    set -- openssl s_server -quiet -www -accept 10250 -no-CAfile -no-CApath -no-CAstore \
      -cert $pki/kubelet.crt -key $pki/kubelet.key
    sed '1,/END CERTIFICATE/d' $pki/kubelet.crt >/run/kubelet-chain.pem
    [ ! -s /run/kubelet-chain.pem ] || ! grep -q BEGIN /run/kubelet-chain.pem || set -- "$@" -cert_chain /run/kubelet-chain.pem
  fi
  if [ -n "$exports" ]; then launch "$*" && return; fi
  env -i PATH="$PATH" setsid "$@" </dev/null >>/var/log/kubelet.log 2>&1 &
  echo $! >/run/kubelet.pid
}

# The variables go through a pipe: as arguments of env, anyone could read them.
launch_script() { printf 'set -f; unset PWD; export PATH=%s\n%s\nexec %s </dev/null\n' "$PATH" "$exports" "$1"; }

launch() {
  launch_script "$1" | env -i setsid /bin/sh >>"/var/log/$unit.log" 2>&1 &
  echo $! >"/run/$unit.pid"
}
