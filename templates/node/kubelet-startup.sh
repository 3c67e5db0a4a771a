# For a change to a static pod's manifest. Choose a login for the kubelet first.
# Uses: https kubelet listener process

# await_kubelet_startup COMPONENT. A kubelet stalls for two minutes if a static pod changes before it has mounted that
# pod's volumes. It is past that once it probes the pod. Its answer also shows that it has reached the API.
await_kubelet_startup() {
  find_listener
  find_kubelet >/dev/null
  [ -n "$pid" ] && find_start_time "$pid" || return 0
  read_clock
  kubelet_start=$((now - $(date +%s) + started))
  while [ "$kubelet_start" -le "$now" ] && [ $((now - kubelet_start)) -lt "$kubelet_startup_seconds" ]; do
    if [ $((now - kubelet_start)) -ge 8 ] && https_get "$kubelet_address" /metrics/probes; then
      case $response in *"pod=\"$1-"*) return 0 ;; esac
    fi
    pause 1
    read_clock
  done
}
