import { createHash } from 'node:crypto'
import { homedir, hostname } from 'node:os'
import { join } from 'node:path'
import { InputError } from '../../errors.js'
import { quoted } from '../../text.js'
import { readBlocks } from './config-file.js'
import { ConfigRules, resolvedHost, type Values } from './config-rules.js'
import { homeOf, localUser, portNumber } from './files.js'

const DEFAULT_KEYS = ['id_ed25519', 'id_ecdsa', 'id_rsa', 'id_ed25519_sk', 'id_ecdsa_sk']

/** A host as the operator names it. What is given here wins over the configuration. */
export interface HostRequest {
  host: string
  user?: string | undefined
  port?: number | undefined
  identity?: string | undefined
  /** The user if neither the request nor the configuration names one. */
  fallbackUser?: string | undefined
}

/** What decides whether a host key is trusted. */
export interface HostKeySettings {
  host: string
  port: number
  hostKeyAlias: string | undefined
  /** New keys go into the first. */
  userKnownHosts: string[]
  globalKnownHosts: string[]
  acceptsNewKeys: boolean
  hashesNames: boolean
}

export type HostSettings = ReturnType<SshConfig['resolve']>

/** ~/.ssh/config, read once. */
export class SshConfig {
  private readonly localUser = localUser()
  private readonly rules: ConfigRules

  constructor(private readonly home = homedir()) {
    this.rules = new ConfigRules(readBlocks(join(home, '.ssh', 'config'), home), this.localUser)
  }

  resolve(request: HostRequest) {
    const values: Values = new Map()
    if (request.user !== undefined) values.set('user', [request.user])
    if (request.port !== undefined) values.set('port', [String(request.port)])
    const skipped = this.rules.apply(request.host, values)

    const host = resolvedHost(request.host, values)
    const user = values.get('user')?.[0] ?? request.fallbackUser ?? this.localUser
    const port = parsePort(portNumber(values.get('port')?.[0] ?? '22'), request.host)
    const tokens = { h: host, n: request.host, p: String(port), r: user }
    const policy = hostKeyPolicy(values)
    const expand = (path: string) => this.expand(path, { ...tokens, k: policy.hostKeyAlias ?? request.host })
    const paths = (keyword: string, defaults: string[]) =>
      (values.get(keyword) ?? defaults).filter((path) => path !== 'none').map(expand)
    const agent = unlessNone(values.get('identityagent')?.[0] ?? 'SSH_AUTH_SOCK')
    const agentVariable = agent === 'SSH_AUTH_SOCK' ? agent : agent?.match(/^\$(\w+)$/)?.[1]
    const jump = unlessNone(values.get('proxyjump')?.[0])
    return {
      ...policy,
      host,
      port,
      user,
      userKnownHosts: paths('userknownhostsfile', ['~/.ssh/known_hosts', '~/.ssh/known_hosts2']),
      globalKnownHosts: paths('globalknownhostsfile', ['/etc/ssh/ssh_known_hosts', '/etc/ssh/ssh_known_hosts2']),
      /** The key given on the command line. */
      identity: request.identity,
      identityFiles: paths('identityfile', request.identity ? [] : DEFAULT_KEYS.map((name) => `~/.ssh/${name}`)),
      identitiesOnly: isOn(values, 'identitiesonly'),
      certificateFiles: paths('certificatefile', []),
      agent: agentVariable ? process.env[agentVariable] || undefined : agent && expand(agent),
      proxyJump: jump && expand(jump).replace(/(?<=:)[a-z][\w-]*(?=,|$)/g, portNumber),
      proxyCommand: unlessNone(values.get('proxycommand')?.[0]),
      /** This host's settings that only the system's ssh supports. */
      skipped,
    }
  }

  private expand(path: string, remote: Record<'h' | 'n' | 'p' | 'r' | 'k', string>): string {
    return path.replace(/^~[^/]*|%(.)|\$\{(\w+)\}/g, (whole, letter?: string, variable?: string) => {
      if (variable) return process.env[variable] ?? whole
      if (!letter) return homeOf(whole.slice(1), this.home) ?? whole
      const local = hostname()
      const tokens: Record<string, string | undefined> = {
        ...remote,
        '%': '%',
        C: createHash('sha1').update(`${local}${remote.h}${remote.p}${remote.r}`).digest('hex'),
        d: this.home,
        i: String(process.getuid?.()),
        L: local.split('.')[0],
        l: local,
        u: this.localUser,
      }
      return tokens[letter] ?? whole
    })
  }
}

/** Even StrictHostKeyChecking no accepts only new keys here, never a changed one. */
export function hostKeyPolicy(values: Values) {
  return {
    hostKeyAlias: values.get('hostkeyalias')?.[0]?.toLowerCase(),
    acceptsNewKeys: /^(accept-new|no|off|false)$/i.test(values.get('stricthostkeychecking')?.[0] ?? ''),
    hashesNames: isOn(values, 'hashknownhosts'),
  }
}

export function parsePort(text: string, host: string): number {
  const port = Number(text)
  if (/^\d+$/.test(text) && port >= 1 && port <= 65_535) return port
  const cause = `${quoted(text)} is not a valid port, for ${quoted(host)}`
  throw new InputError('bad-ssh-port', cause, 'Give one from 1 to 65535.')
}

export function unlessNone(value: string | undefined): string | undefined {
  return value?.toLowerCase() === 'none' ? undefined : value
}

function isOn(values: Values, keyword: string): boolean {
  return /^(yes|true)$/i.test(values.get(keyword)?.[0] ?? '')
}
