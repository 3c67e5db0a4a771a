import { Flags } from '@oclif/core'
import { proxyText } from '../../lib/net/proxy.js'
import { type ProxyChoice, parseProxyChoice } from '../../lib/transport/proxy/choice.js'

const VARIABLES = { 'ssh-proxy': 'CERTLET_SSH_PROXY', 'kubelet-proxy': 'CERTLET_KUBELET_PROXY' }
type Name = keyof typeof VARIABLES

export type ProxyFlags = { [name in Name]?: string | undefined }

export const sshProxyFlag = Flags.string({
  summary: 'Send SSH through this HTTP proxy. "env" follows HTTPS_PROXY and NO_PROXY; "none" overrides the setting.',
  env: VARIABLES['ssh-proxy'],
  helpValue: 'URL|env|none',
})

/** For the commands that look at kubelets without logging in. */
export const kubeletProxyFlag = Flags.string({
  summary: 'Look at kubelets from outside through this HTTP proxy. "env" follows HTTPS_PROXY and NO_PROXY.',
  env: VARIABLES['kubelet-proxy'],
  helpValue: 'URL|env',
})

// `node bootstrap --wait` reads its flags twice.
const warned = new Set<Name>()

export function proxyChoice(flags: ProxyFlags, name: Name, warn: (text: string) => void): ProxyChoice | undefined {
  const text = flags[name]
  if (!text?.trim()) return undefined
  const typed = isTyped(flags, name)
  const choice = parseProxyChoice(text, typed ? `--${name}` : VARIABLES[name])
  if (typed && typeof choice === 'object' && choice.credentials?.password && !warned.has(name)) {
    warned.add(name)
    warn(`other users can see the password in --${name} with ps; put the URL in ${VARIABLES[name]} instead`)
  }
  return choice
}

/** `node bootstrap` remembers its other flags. This one is about the operator's network, not about the node. */
export function howToKeep(flags: ProxyFlags, setting: string | undefined): string | undefined {
  const choice = isTyped(flags, 'ssh-proxy') ? proxyChoice(flags, 'ssh-proxy', () => {}) : undefined
  if (choice === undefined || choice === 'none' || setting !== undefined) return undefined
  const value = choice === 'env' ? choice : proxyText({ url: choice.url })
  return `--ssh-proxy is not remembered. To keep it: certlet proxy set --ssh-proxy ${value}`
}

const isTyped = (flags: ProxyFlags, name: Name): boolean => flags[name] !== process.env[VARIABLES[name]]
