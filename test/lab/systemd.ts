import { put } from './egress.js'
import { eventually, type Host } from './hosts.js'

const LOAD_ENV_FILE = `
import ctypes, glob, json, sys
[library] = glob.glob("/usr/lib/*/systemd/libsystemd-shared-*.so")
found = ctypes.POINTER(ctypes.c_char_p)()
assert ctypes.CDLL(library).load_env_file(None, sys.argv[1].encode(), ctypes.byref(found)) >= 0
lines = []
while found[len(lines)]: lines.append(found[len(lines)].decode())
print(json.dumps(lines))`

const KUBELET_UNIT = `[Unit]
Description=kubelet
Wants=network-online.target
After=network-online.target
[Service]
ExecStart=/usr/bin/kubelet
Restart=always
RestartSec=10`

const KUBEADM_DROP_IN = `[Service]
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS`

const variables = (lines: string[]) => Object.fromEntries(lines.map((line) => line.split(/=(.*)/s, 2)))

/** An EnvironmentFile as systemd's own parser reads it. */
export async function readBySystemd(host: Host, path: string): Promise<Record<string, string>> {
  return variables(JSON.parse(await host.sh(`python3 -IS -c '${LOAD_ENV_FILE}' ${path}`)))
}

export const mainPid = (host: Host, unit: string) => host.sh(`systemctl show -p MainPID --value ${unit}`)

/** The variables of a unit's process, once that is `program` and no longer what launches it. */
export async function environmentOf(host: Host, unit: string, program = unit): Promise<Record<string, string>> {
  const proc = `/proc/${await mainPid(host, unit)}`
  const text = await eventually(
    () => host.sh(`grep -qx ${program} ${proc}/comm; cat ${proc}/environ`),
    `${unit} to run`,
  )
  return variables(text.split('\0').filter(Boolean))
}

/**
 * What `systemd-analyze verify` has against Debian's containerd.service and a kubelet.service like kubeadm's, with the
 * host's drop-ins. `first` runs before it, in a mount namespace of their own.
 */
export async function complaintsOfSystemd(host: Host, first = ':'): Promise<string> {
  await put(host, '/run/verify/kubelet.service', KUBELET_UNIT)
  await put(host, '/run/verify/kubelet.service.d/10-kubeadm.conf', KUBEADM_DROP_IN)
  return host.sh(`cp /lib/systemd/system/containerd.service /run/verify/
    unshare --mount sh -ec '${first}; systemd-analyze verify --man=no /run/verify/*.service' 2>&1 || echo "status $?"`)
}
