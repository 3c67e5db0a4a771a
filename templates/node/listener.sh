# Sets $socket to the inode of the socket that listens on the kubelet's port, and $bound to its address in hex.
# The kernel lists listeners first, so the read stops long before the end of a busy node's table.
find_listener() {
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
