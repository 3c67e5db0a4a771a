import { applyChange } from '../../src/core/node/apply-change.js'
import { RemoteNode } from '../../src/core/node/remote-node.js'
import { checkProxy } from '../../src/features/proxy/node/check.js'
import { findDrift } from '../../src/features/proxy/node/diff.js'
import { inspectProxy } from '../../src/features/proxy/node/facts.js'
import { planProxyChange } from '../../src/features/proxy/node/plan.js'
import { createConnector } from '../../src/lib/transport/connector.js'
import { put } from './egress.js'
import { eventually } from './hosts.js'

export const ENV_FILE = '/etc/certlet/proxy.env'
export const dropIns = (unit) => `/etc/systemd/system/${unit}.service.d`

const SETTINGS = {
  pkiDir: '/var/lib/kubelet/pki',
  apiServerPkiDir: '/etc/kubernetes/pki',
  kubeletPort: 10250,
  restartCommand: 'systemctl restart kubelet',
}

// These are programs on some node, printf too, and anyone there can read their arguments.
const NOTE_ARGUMENTS = `for tool in printf grep sed tr cat ls ln mv rm systemctl curl; do
  eval "$tool() { echo \\"$tool \\$*\\" >>/run/arguments; command $tool \\"\\$@\\"; }"
done`

/** The steps of `proxy apply` on one lab host, in this process. `heard` gathers all that the node printed. */
export async function reach(host, { endpoint = {}, timeoutMs = 30_000, settings = {}, lacks = {} } = {}) {
  const connector = createConnector({ timeoutMs, acceptNewHostKey: false, readOnly: true })
  const spec = { name: host.name, role: 'worker', extraSans: [], via: 'ssh', target: host.name, ...endpoint }
  const [sent, heard] = [[], []]
  const connect = async () => {
    const transport = await connector.connect(spec, undefined)
    const run = async (script, limit) => {
      sent.push(script)
      const result = await transport.run(`${NOTE_ARGUMENTS}\n${script}`, limit)
      heard.push(result.stdout, result.stderr)
      return result
    }
    return { ...transport, run, ...lacks }
  }
  const node = await RemoteNode.open(spec, { ...SETTINGS, ...settings }, { connect, timeoutMs, leaseMs: 0 })
  const inspect = () => inspectProxy(node)
  const plan = async (desired, force = false) => planProxyChange(node, await inspect(), desired, { force })
  return {
    sent,
    heard,
    inspect,
    plan,
    drift: async (desired, credentials?) => findDrift(node, await inspect(), desired, credentials),
    check: async (desired, upstream) => checkProxy(node, desired, upstream),
    async apply(desired, { force = false, settle = async () => false } = {}) {
      const { change, restarts, warnings } = await plan(desired, force)
      return {
        restarts,
        warnings,
        ...(change ? await applyChange(change, { step() {}, settle }) : { state: 'unchanged' }),
      }
    },
    close: () => connector.close(),
  }
}

export type ProxyClient = Awaited<ReturnType<typeof reach>>

/** A stand-in for a runtime, which runs /run/UNIT.hook at each start. */
export async function addRuntime(host, unit, { lines = 'KillMode=process', requires = '', start = true } = {}) {
  await put(host, `/run/${unit}.sh`, `[ ! -e /run/${unit}.hook ] || . /run/${unit}.hook\nexec sleep 3600`)
  const text = `[Unit]\n${requires && `Requires=${requires}`}\n[Service]\nExecStart=/bin/sh /run/${unit}.sh\n${lines}`
  await put(host, `/run/systemd/system/${unit}.service`, text)
  await host.sh(`systemctl daemon-reload; ${start ? `systemctl start ${unit}` : ''}`)
  await eventually(host.served, 'the kubelet')
}

export const pidOf = async (host, unit) => (await host.sh(`systemctl show ${unit} -p MainPID`)).slice('MainPID='.length)

export async function variablesOf(host, unit) {
  const entries = (await host.sh(`cat /proc/${await pidOf(host, unit)}/environ`)).split('\0')
  return Object.fromEntries(entries.map((entry) => entry.split(/=(.*)/s, 2)))
}

/** Every name, mode and content where certlet may write. */
export const filesOf = (host) =>
  host.sh(`for top in /etc/certlet /etc/systemd/system/*.service.d /var/lib/kubelet; do
    [ ! -e $top ] || find $top -printf '%p %m\\n' -type f -exec sha256sum {} \\;
  done | sort`)
