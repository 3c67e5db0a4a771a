// Hosts as Ansible writes them: w[01:20], rack-[a:f], n[0:10:2], db:2222, [2001:db8::1]:2222.
import { quoted } from '../../../lib/text.js'
import { parsePort } from './fields.js'
import { atPlace, refusal, refuseTooManyHosts, type SourceLocation, tooLarge } from './model.js'

const LETTERS = 'abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ'
const MAX_MENTIONS = 1_000_000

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
    const { host, port } = splitPort(pattern, place)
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

function splitPort(pattern: string, place: SourceLocation): { host: string; port: number | undefined } {
  const [, host = pattern, port] =
    /^\[((?=[\da-f:.]*(?:::|(?::[\da-f]*){4}))[\da-f:.]+|[\d.]+(?=\]:)|[^[\]:]+(?=\]:))\](?::(\d+))?$/i.exec(pattern) ??
    /^((?:[^:[\]]|\[[^[\]]*\])+):(\d+)$/.exec(pattern) ??
    []
  return { host, port: port === undefined ? undefined : atPlace(place, () => parsePort(port, 'port')) }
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
