import { Flags, type Interfaces } from '@oclif/core'
import { InputError } from '../../lib/errors.js'
import { quoted } from '../../lib/text.js'
import { isCidr, parseName, parseSanList } from '../../lib/x509/names.js'
import { caKeyFileFlag, textFlag } from '../cli/flags.js'
import { LIMITS } from './limits.js'
import type { Listen } from './server.js'

const helpGroup = 'SERVER'

export const serveFlags = {
  listen: Flags.string({
    summary: 'Where to listen. Port 0 picks a free port; an IPv6 address goes in brackets.',
    helpValue: 'HOST:PORT',
    required: true,
  }),
  san: Flags.string({
    summary: "Another name or address for the service's certificate. Repeat it, or use commas.",
    helpValue: 'NAME',
    helpGroup,
    multiple: true,
    exclusive: ['tls-cert'],
  }),
  'tls-cert': Flags.string({
    summary: 'Serve this certificate instead of one from the kubelet CA. It is reloaded when it changes.',
    helpValue: 'FILE',
    helpGroup,
    dependsOn: ['tls-key'],
  }),
  'tls-key': Flags.string({ summary: 'The key of --tls-cert.', helpValue: 'FILE', helpGroup, dependsOn: ['tls-cert'] }),
  'metrics-token-file': Flags.string({
    summary: 'Serve /metrics and /configz to clients that send the bearer token in this file.',
    helpValue: 'FILE',
    helpGroup,
  }),
  'rate-limit': Flags.string({
    summary: 'Requests per second from one client address; 0 turns off all per-address limits.',
    helpValue: 'N',
    helpGroup,
    default: String(LIMITS.ratePerSource),
  }),
  'ca-key-file': caKeyFileFlag,
}

/** For a service that works through Kubernetes, and listens only for health checks and metrics. */
export const controllerServeFlags = {
  ...serveFlags,
  listen: textFlag('Where to serve health and metrics. Without it no port is opened.', 'HOST:PORT'),
  'metrics-auth': Flags.option({ options: ['kubernetes', 'token', 'none'] as const })({
    summary:
      'How clients of /metrics and /configz are checked; none admits nobody. Default: kubernetes, or token with a token file.',
    helpGroup: 'SERVER',
  }),
}

export type ServeFlags = Omit<Interfaces.InferredFlags<typeof controllerServeFlags>, 'ca-key-file' | 'metrics-auth'> & {
  'metrics-auth': string | undefined
}

const WILDCARD_HOSTS = ['0.0.0.0', '::']

export function parseListen(text: string): Listen {
  const [, host, port] = /^(\[[^\]]+\]|[^:]*):(\d{1,5})$/.exec(text.trim()) ?? []
  if (host === undefined || Number(port) > 65535) {
    const hint = 'Give one such as 192.0.2.10:8443, [2001:db8::10]:8443 or 0.0.0.0:8443.'
    throw new InputError('bad-flag', `--listen ${quoted(text)} is not a host and a port`, hint)
  }
  return { host: parseName(host || '0.0.0.0', 'the host of --listen'), port: Number(port) }
}

/** The names by which clients reach the service. */
export function serviceNames({ host }: Listen, sans: readonly string[] = [], fallback?: string[]): string[] {
  const names = [...new Set([host, ...parseSanList(sans, '--san')])].filter((name) => !WILDCARD_HOSTS.includes(name))
  if (names.length > 0) return names
  if (fallback) return fallback
  const cause = `--listen ${host} is every address, so the service's certificate would have no name`
  throw new InputError('usage', cause, 'Add --san with each name or address that nodes dial.')
}

export function parseCidrs(name: string, values: readonly string[] = []): string[] {
  const cidrs = values.flatMap((value) => value.split(',')).map((text) => text.trim())
  const bad = cidrs.find((text) => !isCidr(text))
  if (bad === undefined) return cidrs
  const hint = 'Give one such as 10.0.0.0/16 or 2001:db8::/48.'
  throw new InputError('bad-flag', `--${name} ${quoted(bad)} is not a range of addresses`, hint)
}

/** Refuses flags that have no effect without `needed`: the service would not run as its operator expects. */
export function refuseUnusedFlags(flags: Record<string, unknown>, names: readonly string[], needed: string): void {
  const unused = names.find((name) => flags[name] !== undefined)
  if (unused)
    throw new InputError('usage', `--${unused} does nothing without ${needed}`, `Add ${needed}, or leave it out.`)
}

/** Whether Kubernetes reviews who may read /metrics. Refuses flags that contradict each other. */
export function usesReviews(flags: ServeFlags): boolean {
  if (flags.listen === undefined) {
    refuseUnusedFlags(flags, ['san', 'tls-cert', 'metrics-token-file', 'metrics-auth'], '--listen')
  }
  return metricsAuthOf(flags) === 'kubernetes' && flags.listen !== undefined
}

function metricsAuthOf({ 'metrics-auth': chosen, 'metrics-token-file': file }: ServeFlags): string {
  const auth = chosen ?? (file === undefined ? 'kubernetes' : 'token')
  if ((auth === 'token') === (file !== undefined)) return auth
  const cause = `--metrics-auth ${auth} ${file === undefined ? 'needs' : 'does not use'} --metrics-token-file`
  throw new InputError('usage', cause, 'Give --metrics-token-file alone, or with --metrics-auth token.')
}
