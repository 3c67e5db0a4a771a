import { createHash } from 'node:crypto'
import { homedir, hostname } from 'node:os'
import { join } from 'node:path'
import ipaddr from 'ipaddr.js'
import { InputError } from '../../errors.js'
import { quoted } from '../../text.js'
import { type Block, type Condition, OPENSSH_ONLY, readBlocks } from './config-file.js'
import { homeOf, localUser, portNumber } from './files.js'
import { isLiteral, matchesList } from './patterns.js'

const DEFAULT_KEYS = ['id_ed25519', 'id_ecdsa', 'id_rsa', 'id_ed25519_sk', 'id_ecdsa_sk']
const REPEATABLE = new Set(['identityfile', 'certificatefile'])

/** For each keyword, in lower case, the words of its value. */
type Values = Map<string, string[]>

/** A host as the operator names it. What is given here wins over the configuration. */
export interface HostRequest {
  host: string
  user?: string | undefined
  port?: number | undefined
  identity?: string | undefined
  /** The user if neither the request nor the configuration names one. */
  fallbackUser?: string | undefined
}

export type HostSettings = ReturnType<SshConfig['resolve']>

/** ~/.ssh/config, read once and applied as ssh does: the first value wins. It runs no command. */
export class SshConfig {
  private readonly localUser = localUser()
  private readonly blocks: Block[]
  // Indexes into `blocks`, so that a file with thousands of hosts is not searched for each of them.
  private readonly byName = new Map<string, number[]>()
  private readonly general: number[] = []
  private readonly hasFinalPass: boolean

  constructor(private readonly home = homedir()) {
    this.blocks = readBlocks(join(home, '.ssh', 'config'), home)
    for (const [index, { conditions }] of this.blocks.entries()) {
      const own = conditions.at(-1)
      if (own?.keyword !== 'host' || !own.words.every(isLiteral)) this.general.push(index)
      else for (const name of new Set(own.words)) this.byName.set(name, [...(this.byName.get(name) ?? []), index])
    }
    const isFinal = ({ keyword, words }: Condition) =>
      keyword === 'match' && words.some((word) => /^!?final$/i.test(word))
    this.hasFinalPass = this.blocks.some(({ conditions }) => conditions.some(isFinal))
  }

  resolve(request: HostRequest) {
    const values: Values = new Map()
    if (request.user !== undefined) values.set('user', [request.user])
    if (request.port !== undefined) values.set('port', [String(request.port)])
    const skipped = this.apply(request.host, values)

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
      /** New keys go into the first. */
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

  /**
   * Adds to `values`, which holds what the command line has set already. Returns what ssh might have acted on for this
   * host and certlet does not, such as "Match exec".
   */
  private apply(alias: string, values: Values): string[] {
    const skipped = this.pass(alias, alias, values, false)
    const canonicalises = /^(yes|true|always)$/i.test(values.get('canonicalizehostname')?.[0] ?? '')
    if (this.hasFinalPass || canonicalises) {
      const host = resolvedHost(alias, values)
      values.set('hostname', [host])
      skipped.push(...this.pass(host, alias, values, true))
    }
    return [...new Set(skipped), ...OPENSSH_ONLY.filter((keyword) => values.has(keyword.toLowerCase()))]
  }

  private pass(name: string, alias: string, values: Values, final: boolean): string[] {
    const skipped: string[] = []
    for (const index of [...this.general, ...(this.byName.get(name) ?? [])].sort((a, b) => a - b)) {
      const block = this.blocks[index]
      const unknown: string[] = []
      const holds = ({ keyword, words }: Condition) =>
        keyword === 'host' ? matchesList(words, name) : this.matchHolds(words, alias, values, final, unknown)
      if (!block?.conditions.every(holds)) continue
      for (const { keyword, words } of block.settings) {
        if (!canSet(keyword, values)) continue
        if (unknown.length > 0) skipped.push(`Match ${unknown[0]}`)
        else values.set(keyword, [...new Set([...(values.get(keyword) ?? []), ...words])])
      }
    }
    return skipped
  }

  /** Evaluates the supported criteria. The others, such as exec, are added to `unknown`. */
  private matchHolds(words: string[], alias: string, values: Values, final: boolean, unknown: string[]): boolean {
    const rest = [...words]
    const listHas = (text: string) => matchesList((rest.shift() ?? '').split(','), text)
    const listHasHost = (host: string) => matchesList((rest.shift() ?? '').toLowerCase().split(','), host.toLowerCase())
    const criteria = new Map([
      ['all', () => true],
      ['final', () => final],
      ['canonical', () => final],
      ['host', () => listHasHost(resolvedHost(alias, values))],
      ['originalhost', () => listHasHost(alias)],
      ['user', () => listHas(values.get('user')?.[0] ?? this.localUser)],
      ['localuser', () => listHas(this.localUser)],
    ])
    for (let word = rest.shift(); word !== undefined; word = rest.shift()) {
      const criterion = word.replace(/^!/, '').toLowerCase()
      const test = criteria.get(criterion)
      if (test?.() === word.startsWith('!')) return false
      if (test) continue
      unknown.push(criterion)
      rest.shift()
    }
    return true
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

/** Whether a line with this keyword can still take effect. */
function canSet(keyword: string, values: Values): boolean {
  if (REPEATABLE.has(keyword)) return true
  if (keyword === 'proxyjump' && values.has('proxycommand')) return false
  if (keyword === 'proxycommand' && !/^none$/i.test(values.get('proxyjump')?.[0] ?? 'none')) return false
  return !values.has(keyword)
}

function resolvedHost(alias: string, values: Values): string {
  const name = values.get('hostname')?.[0]?.replace(/%[h%]/g, (token) => (token === '%h' ? alias : '%')) ?? alias
  // ssh normalises an address, and known_hosts holds the normalised form.
  const normalised = /^([\d.]+|[\da-f:]+)$/i.test(name) && ipaddr.isValid(name) ? ipaddr.parse(name).toString() : name
  if (normalised.toLowerCase() !== name.toLowerCase()) return normalised
  // The zone of an IPv6 address is an interface's name, in which case matters.
  return name.includes(':') ? name : name.toLowerCase()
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
