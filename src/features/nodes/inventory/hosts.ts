// Hosts as Ansible writes them: w[01:20], rack-[a:f], n[0:10:2], db:2222, [2001:db8::1]:2222.

import { parseUser } from '../../../core/folder/config/values.js'
import { quoted } from '../../../lib/text.js'
import { parseName } from '../../../lib/x509/names.js'
import { parsePort } from './fields.js'
import {
  atPlace,
  type Inventory,
  NodeSet,
  refusal,
  refuseTooManyHosts,
  type SourceLocation,
  tooLarge,
} from './model.js'
import { withoutComment } from './source.js'

const LETTERS = 'abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ'
const MAX_MENTIONS = 1_000_000
/** A whole host in brackets, as opposed to a range: an IPv6 address, or any host before a port. */
const IN_BRACKETS = /^\[((?=[\da-f:.]*(?:::|(?::[\da-f]*){4}))[\da-f:.]+|[\d.]+(?=\]:)|[^[\]:]+(?=\]:))\](?::(\d+))?$/i
const WITH_PORT = /^((?:[^:[\]]|\[[^[\]]*\])+):(\d+)$/

interface Part {
  count: number
  nth(index: number): string
}

/** Expands the patterns of one file. Counts before it expands, so that a huge range cannot exhaust memory. */
export class HostPatterns {
  #mentions = 0

  expand(pattern: string, place: SourceLocation): { hosts: string[]; port: number | undefined } {
    if (/\{[{%]/.test(pattern)) throw refusal(place, 'a host name is an unresolved template', 'Write the name out.')
    if (pattern.length > 512) throw refusal(place, 'a host name is too long', 'A name has at most 253 characters.')
    const [, host = pattern, portText] = IN_BRACKETS.exec(pattern) ?? WITH_PORT.exec(pattern) ?? []
    const port = portText === undefined ? undefined : atPlace(place, () => parsePort(portText, 'port'))
    const parts = host
      .split(/\[([^[\]]*)\]/)
      .map((text, index): Part => (index % 2 ? range(text, place) : { count: 1, nth: () => text }))
    const count = parts.reduce((product, part) => product * part.count, 1)
    refuseTooManyHosts(count, place)
    this.#mentions += count
    if (this.#mentions > MAX_MENTIONS) throw tooLarge(place, 'hosts are named more than 1,000,000 times')
    let hosts = ['']
    for (const { count, nth } of parts)
      hosts = hosts.flatMap((head) => Array.from({ length: count }, (_, index) => head + nth(index)))
    return { hosts, port }
  }
}

function range(text: string, place: SourceLocation): Part {
  const bad = (cause: string) =>
    refusal(place, `the range ${quoted(`[${text}]`)} ${cause}`, 'Write it like [1:20], [01:20], [a:f] or [0:10:2].')
  const [, begin = '', end = '', stride = '1'] =
    /^(\d{0,15}):(\d{1,15})(?::(\d{1,15}))?$/.exec(text) ?? /^([a-z]):([a-z])(?::(\d{1,15}))?$/i.exec(text) ?? []
  const step = Number(stride)
  if (end === '' || step === 0) throw bad('is not BEGIN:END or BEGIN:END:STEP')
  const letters = LETTERS.includes(end)
  const first = letters ? LETTERS.indexOf(begin) : Number(begin)
  const last = letters ? LETTERS.indexOf(end) : Number(end)
  if (first > last) throw bad('ends before it begins')
  const width = /^0./.test(begin) ? begin.length : 0
  if (width > 0 && end.length !== width) throw bad('has a padded beginning and an end of another length')
  const nth = (index: number): string => {
    const value = first + index * step
    return letters ? LETTERS.charAt(value) : String(value).padStart(width, '0')
  }
  return { count: Math.floor((last - first) / step) + 1, nth }
}

/** Each entry is [USER@]HOST[:PORT]. The host may hold ranges, or begin with "node/" as in kubectl's -o name. */
export function readHosts(entries: Iterable<[text: string, place: SourceLocation]>): Inventory {
  const patterns = new HostPatterns()
  const found = new NodeSet()
  for (const [text, place] of entries) {
    const entry = withoutComment(text)
      .replace(/[,;]$/, '')
      .replace(/^(["'])(.*)\1$/, '$2')
      .replace(/^node\//, '')
    if (/[\s,;=]/.test(entry) && !entry.includes('{{')) {
      const hint =
        'Give one host a line, or columns between commas under a header such as "name,target". For kubectl, use -o json or -o wide.'
      throw refusal(place, 'the line holds more than a host', hint)
    }
    const split = entry.lastIndexOf('@')
    const user = split < 0 ? undefined : atPlace(place, () => parseUser(entry.slice(0, split), 'user'))
    const { hosts, port } = patterns.expand(entry.slice(split + 1), place)
    const fields = { ...(user && { user }), ...(port && { port }) }
    for (const host of hosts) found.add({ name: atPlace(place, () => parseName(host, 'host')), place, fields })
  }
  return found.inventory()
}
