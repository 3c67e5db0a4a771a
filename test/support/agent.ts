import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { cli, scratch } from './cli.js'

/**
 * The real agent, on a sandbox node. `enroll` and `renew` take more flags, as an array or a string, and give the
 * node's entry of the --json document (or `error`), with exitCode and stderr.
 */
export function agentOn(node, { executable } = {}) {
  const stateDir = join(node.root, 'etc/certlet')
  const certlet = cli({ dir: node.root, executable })
  const words = (line) => (Array.isArray(line) ? line : line.split(' ').filter(Boolean))
  const line = (verb, flags) => [
    ...['agent', verb, '--state-dir', stateDir],
    ...(verb === 'enroll' ? ['--kubelet-port', String(node.kubeletPort)] : []),
    ...(verb === 'enroll' ? ['--kubelet-kubeconfig', join(node.root, 'etc/kubernetes/kubelet.conf')] : []),
    ...words(flags),
  ]
  const command =
    (verb) =>
    async (flags = [], { env, ...options } = {}) => {
      const { nodes = [], ...rest } = await certlet.json(line(verb, flags), { ...node.env, ...env }, options)
      return { ...rest, ...nodes[0] }
    }
  const enroll = command('enroll')
  return {
    stateDir,
    enroll,
    renew: command('renew'),
    /** The running process. */
    start: (verb, flags = [], options = {}) => certlet.start(line(verb, flags), node.env, options),
    enrollWithToken(url, caFile, token, flags = []) {
      const tokenFile = join(scratch(), 'token')
      writeFileSync(tokenFile, token, { mode: 0o600 })
      return enroll(['--server', url, '--ca-file', caFile, '--token-file', tokenFile, ...words(flags)])
    },
  }
}
