import type { Command } from '@oclif/core'
import { proxyText } from '../../lib/net/proxy.js'
import { type ProxyChoice, parseProxyChoice } from '../../lib/transport/proxy.js'
import { connectionFlag } from './flags.js'

const VARIABLES = { 'ssh-proxy': 'CERTLET_SSH_PROXY', 'kubelet-proxy': 'CERTLET_KUBELET_PROXY' }
type Name = keyof typeof VARIABLES

export type ProxyFlags = { [name in Name]?: string | undefined }

export const sshProxyFlag = connectionFlag({
  summary: 'Send SSH through this HTTP proxy. "env" follows HTTPS_PROXY and NO_PROXY; "none" overrides the setting.',
  env: VARIABLES['ssh-proxy'],
  helpValue: 'URL|env|none',
})

/** For the commands that check kubelets without logging in. */
export const kubeletProxyFlag = connectionFlag({
  summary: 'Connect to kubelets through this HTTP proxy. "env" follows HTTPS_PROXY and NO_PROXY.',
  env: VARIABLES['kubelet-proxy'],
  helpValue: 'URL|env',
})

export function proxyChoice(flags: ProxyFlags, name: Name): ProxyChoice | undefined {
  const text = flags[name]
  return text?.trim() ? parseProxyChoice(text, isTyped(flags, name) ? `--${name}` : VARIABLES[name]) : undefined
}

/** `proxy set` has a flag of the same name, which reads no variable and takes no password. */
export function passwordWarnings(command: Pick<Command.Class, 'flags'>, flags: ProxyFlags): string[] {
  return (['ssh-proxy', 'kubelet-proxy'] as const).flatMap((name) => {
    const choice = command.flags?.[name]?.env && isTyped(flags, name) && proxyChoice(flags, name)
    if (typeof choice !== 'object' || !choice.credentials?.password) return []
    return `other users can see the password in --${name} with ps; put the URL in ${VARIABLES[name]} instead`
  })
}

/** `node bootstrap` records its other flags. It does not record this one, which describes the operator's network. */
export function sshProxyNotice(flags: ProxyFlags, setting: string | undefined): string | undefined {
  const choice = isTyped(flags, 'ssh-proxy') ? proxyChoice(flags, 'ssh-proxy') : undefined
  if (choice === undefined || choice === 'none' || setting !== undefined) return undefined
  const value = choice === 'env' ? choice : proxyText({ url: choice.url })
  return `--ssh-proxy is not remembered. To keep it: certlet proxy set --ssh-proxy ${value}`
}

const isTyped = (flags: ProxyFlags, name: Name): boolean => flags[name] !== process.env[VARIABLES[name]]
