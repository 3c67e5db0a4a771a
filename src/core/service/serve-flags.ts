import { Flags } from '@oclif/core'
import { InputError } from '../../lib/errors.js'
import { quoted } from '../../lib/text.js'
import { isCidr, parseName, parseSanList } from '../../lib/x509/names.js'
import { caKeyFileFlag, parseCountFlag } from '../cli/flags.js'
import { LIMITS } from './limits.js'
import type { Listen } from './service.js'

export const serveFlags = {
  listen: Flags.string({
    summary: 'Where to listen. Port 0 takes a free one; an IPv6 address goes in brackets.',
    helpValue: 'HOST:PORT',
    required: true,
  }),
  san: Flags.string({
    summary: "Another name or address for the service's certificate. Repeat it, or use commas.",
    helpValue: 'NAME',
    multiple: true,
    exclusive: ['tls-cert'],
  }),
  'tls-cert': Flags.string({
    summary: 'Serve this certificate, not one from the kubelet CA. Read again when it changes.',
    helpValue: 'FILE',
    dependsOn: ['tls-key'],
  }),
  'tls-key': Flags.string({ summary: 'The key of --tls-cert.', helpValue: 'FILE', dependsOn: ['tls-cert'] }),
  'metrics-token-file': Flags.string({
    summary: 'Open /metrics and /configz to the bearer of the token in this file.',
    helpValue: 'FILE',
  }),
  'rate-limit': Flags.string({
    summary: 'Requests a second from one address; 0 lifts every limit on an address.',
    helpValue: 'N',
    default: String(LIMITS.ratePerSource),
  }),
  'ca-key-file': caKeyFileFlag,
}

export interface ServeFlags {
  dir: string
  json?: boolean | undefined
  listen?: string | undefined
  san?: string[] | undefined
  'tls-cert'?: string | undefined
  'tls-key'?: string | undefined
  'metrics-token-file'?: string | undefined
  'rate-limit': string
  'ca-key-file'?: string | undefined
}

const EVERY_ADDRESS = ['0.0.0.0', '::']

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
  const names = [...new Set([host, ...parseSanList(sans, '--san')])].filter((name) => !EVERY_ADDRESS.includes(name))
  if (names.length > 0) return names
  if (fallback) return fallback
  const cause = `--listen ${host} is every address, so the service's certificate would have no name`
  throw new InputError('usage', cause, 'Add --san with each name or address that nodes dial.')
}

export const rateOf = (flags: ServeFlags): number => parseCountFlag('rate-limit', flags['rate-limit'], 0, 1_000_000)

export function parseCidrs(name: string, values: readonly string[] = []): string[] {
  const cidrs = values.flatMap((value) => value.split(',')).map((text) => text.trim())
  const bad = cidrs.find((text) => !isCidr(text))
  if (bad === undefined) return cidrs
  const hint = 'Give one such as 10.0.0.0/16 or 2001:db8::/48.'
  throw new InputError('bad-flag', `--${name} ${quoted(bad)} is not a range of addresses`, hint)
}

/** A flag that would do nothing means that the service is not set up as its operator thinks. */
export function refuseUnusedFlags(flags: Record<string, unknown>, names: readonly string[], needed: string): void {
  const idle = names.find((name) => flags[name] !== undefined)
  if (idle) throw new InputError('usage', `--${idle} does nothing without ${needed}`, `Add ${needed}, or leave it out.`)
}
