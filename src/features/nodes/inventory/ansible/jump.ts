import { splitWords } from './words.js'

export const MENTIONS_JUMP = /proxy(?:jump|command)|(?:^|\s)-J/i

/**
 * The single jump host in ssh's arguments, as [user@]host[:port]: from -J, ProxyJump, or a ProxyCommand that is a plain
 * "ssh -W %h:%p HOST". Null if they turn the proxy off. Undefined if they need more than one bastion.
 */
export function jumpIn(sshArguments: string): string | null | undefined {
  const words = splitWords(sshArguments) ?? []
  for (const [index, word] of words.entries()) {
    const [, flag, attached] = /^-([Jo])(.*)$/s.exec(word) ?? []
    const value = attached || (words[index + 1] ?? '')
    const [, option = '', setting = ''] = flag === 'o' ? (/^(\w+)[\s=]+(.*)$/s.exec(value) ?? []) : []
    if (/^proxy(?:jump|command)$/i.test(option) && setting === 'none') return null
    if (/^proxycommand$/i.test(option)) return jumpOfCommand(setting)
    const jump = flag === 'J' ? value : /^proxyjump$/i.test(option) ? setting : undefined
    if (jump !== undefined) return jump.includes(',') ? undefined : jump.replace(/^ssh:\/\//, '')
  }
  return undefined
}

/** The option, if any, that makes ssh connect somewhere other than ansible_host and ansible_port. */
export function destinationOptionIn(sshArguments: string): string | undefined {
  const words = splitWords(sshArguments) ?? []
  const options = words.map((word, index) => (/^-[Fpo]$/.test(word) ? word + (words[index + 1] ?? '') : word))
  return options
    .map((option) => /^(?:-F(?!none$|\/dev\/null$)|-p|-o(?:[Hh]ost[Nn]ame|[Pp]ort)\b)/.exec(option)?.[0])
    .find(Boolean)
}

/** Options that affect neither the route nor the login. certlet checks the jump host's key regardless. */
const HARMLESS_OPTIONS =
  / (?:-q|-o ?(?:StrictHostKeyChecking|UserKnownHostsFile|LogLevel|BatchMode|ConnectTimeout|ServerAlive\w+|Control\w+)[= ]\S+)(?= )/gi

function jumpOfCommand(command: string): string | undefined {
  const rest = ` ${(splitWords(command) ?? []).join(' ')} `.replace(HARMLESS_OPTIONS, '')
  const port = / -p ?(\d+) /.exec(rest)?.[1]
  const forwarding = / -W (?:%h|\[%h\]):%p(?= )/
  const host = /^ ssh ([^\s-]\S*) $/.exec(rest.replace(forwarding, '').replace(/ -p ?\d+(?= )/, ''))?.[1]
  return host !== undefined && forwarding.test(rest) ? host + (port ? `:${port}` : '') : undefined
}
