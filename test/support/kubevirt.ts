import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { scratch } from './cli.js'

const program = fileURLToPath(new URL('./kubevirt-kubectl.js', import.meta.url))

/**
 * A stand-in infrastructure cluster with one instance, tenant/vm-1, whose agent is at `socket`.
 * Its kubeconfig is the JSON that the stand-in kubectl reads its state from.
 */
export function kubeVirt(socket, initial = {}) {
  const dir = scratch()
  const [bin, kubeconfig, log] = ['bin', 'infra.json', 'calls'].map((name) => join(dir, name))
  mkdirSync(bin)
  writeFileSync(join(bin, 'kubectl'), `#!/bin/sh\nexec '${process.execPath}' '${program}' "$@"\n`, { mode: 0o755 })
  let state = {
    socket,
    log,
    tools: ['virsh', 'virt-probe'],
    status: { phase: 'Running', nodeName: 'metal-1', runtimeUser: 107 },
    pods: [{ name: 'virt-launcher-vm-1-aaaaa', node: 'metal-1', phase: 'Running', hasDomain: true }],
  }
  const set = (changes) => {
    state = { ...state, ...changes }
    writeFileSync(kubeconfig, JSON.stringify(state))
  }
  set(initial)
  /** The arguments of every call of kubectl so far. */
  const calls = () =>
    existsSync(log)
      ? readFileSync(log, 'utf8')
          .trim()
          .split('\n')
          .map((line) => JSON.parse(line))
      : []
  /** The text of those arguments, with base64 decoded, to search for secrets. */
  const exposed = () => {
    const text = calls().flat().join(' ')
    return [text, ...text.match(/[\w+/]{40,}/g).map((run) => Buffer.from(run, 'base64').toString())].join('\n')
  }
  return { target: 'tenant/vm-1', kubeconfig, PATH: `${bin}:${process.env.PATH}`, set, calls, exposed }
}
