"""Starts a Type=notify unit from the shell script on standard input, and exits once it says READY=1 or fails."""

import os
import select
import socket
import sys

unit = sys.argv[1]
address = f"/run/systemd/notify-{unit}"
if os.path.exists(address):
    os.unlink(address)
listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
listener.bind(address)

log = (os.POSIX_SPAWN_OPEN, 1, f"/var/log/{unit}.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
outputs = [log, (os.POSIX_SPAWN_DUP2, 1, 2)]
pid = os.posix_spawn("/bin/sh", ["sh"], {"NOTIFY_SOCKET": address}, file_actions=outputs, setsid=True)
with open(f"/run/{unit}.pid", "w") as file:
    print(pid, file=file)

for _ in range(1800):  # 90 s, systemd's default.
    if select.select([listener], [], [], 0.05)[0] and b"READY=1" in listener.recv(4096):
        sys.exit(0)
    if os.waitpid(pid, os.WNOHANG)[0]:
        sys.exit(1)
os.kill(pid, 9)
sys.exit(1)
