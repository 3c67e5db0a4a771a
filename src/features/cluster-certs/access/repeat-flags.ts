import type { LoginFlags } from '../../../core/cli/login-flags.js'
import type { RunFlags } from '../../../core/cli/with-context.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { shellWord } from '../../../lib/text.js'

/** --ssh-proxy is handled apart, since it may hold a password. */
const REPEATED = [
  'control-plane',
  'user',
  'port',
  'identity',
  'bastion',
  'bastion-user',
  'bastion-port',
  'via',
  'image',
  'infra-kubeconfig',
  'infra-context',
] as const

/** The flags with which another command reaches the same nodes, each after a space. */
export function accessFlagsOf(flags: RunFlags & LoginFlags & { 'control-plane'?: string[] | undefined }): string {
  const { dir, sudo, 'ssh-proxy': proxy } = flags
  const words = REPEATED.flatMap((name) => [flags[name] ?? []].flat().flatMap((value) => [`--${name}`, value]))
  const { kubeconfig, context } = flags
  // They choose the cluster that the pods go to.
  if (flags.via === 'pod' && kubeconfig !== undefined) words.push('--kubeconfig', kubeconfig)
  if (flags.via === 'pod' && context !== undefined) words.push('--context', context)
  if (dir !== '.') words.push('--dir', dir)
  if (sudo !== undefined) words.push(sudo ? '--sudo' : '--no-sudo')
  if (proxy !== undefined && !proxy.includes('@')) words.push('--ssh-proxy', proxy)
  if (flags['accept-new-host-key']) words.push('--accept-new-host-key')
  return words.map((word) => ` ${shellWord(word)}`).join('')
}

/** The flags that give other nodes the login of this one. */
export function loginFlagsOf({ via, user, port, identity, bastion, bastionUser, bastionPort }: NodeSpec): string {
  if (via === 'pod') return ' --via pod'
  const login = { user, port, identity, bastion, 'bastion-user': bastionUser, 'bastion-port': bastionPort }
  return Object.entries(login)
    .map(([name, value]) => (value === undefined ? '' : ` --${name} ${shellWord(String(value))}`))
    .join('')
}
