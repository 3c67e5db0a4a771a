# Finds the socket that listens on the kubelet's port. Nothing here writes.
# Uses: lock

# find_listener [TABLE] sets $socket to its inode, $bound to its address in hex, and $table to tcp or tcp6.
find_listener() { find_recorded_listener || search_socket_tables "${1-}"; }

# The socket on the second line of "served", if the process $pid still has it open.
find_recorded_listener() {
  [ -n "${pid-}" ] && { read -r _ && read -r recorded_for socket bound table; } 2>/dev/null <"$store/served" &&
    [ "$recorded_for" = "$boot:$port_hex" ] && has_open_socket "$pid" "$socket"
}

# has_open_socket PID INODE. A kubelet opens its port as it starts, so only the low descriptors are searched.
has_open_socket() {
  descriptor=2
  while [ $((descriptor += 1)) -lt 64 ]; do
    [ -S "$root/proc/$1/fd/$descriptor" ] || continue
    # The fourth line is there since Linux 5.14.
    { read -r _ && read -r _ && read -r _ && read -r field inode; } 2>/dev/null <"$root/proc/$1/fdinfo/$descriptor" || return 1
    [ "$field $inode" != "ino: $2" ] || return 0
  done
  return 1
}

# The kernel lists listeners first, so the read stops long before the end of a busy node's table. To step past the last
# listener it may still walk all of its buckets, which costs as much as ten processes.
search_socket_tables() {
  socket='' bound=''
  for table in ${1:-tcp6 tcp}; do
    [ -r "$root/proc/net/$table" ] || continue
    # To list an empty table, the kernel walks all of its buckets.
    if [ "$table" = tcp6 ] && read_first_word "$root/proc/net/sockstat6" && [ "$rest" = 'inuse 0' ]; then continue; fi
    while read -r _ address _ tcp_state _ _ _ _ _ inode _; do
      case $tcp_state:$address in
        0A:*:"$port_hex") socket=$inode bound=${address%:*} && return 0 ;;
        0A:* | st:*) ;;
        *) break ;;
      esac
    done <"$root/proc/net/$table"
  done
  return 1
}
