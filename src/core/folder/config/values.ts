// Each parser takes a value as typed, and returns its stored form or throws an InputError.
import { posix } from 'node:path'
import { parseDuration, SECOND, YEAR } from '../../../lib/duration.js'
import { InputError } from '../../../lib/errors.js'
import { isImage } from '../../../lib/kube/names.js'
import { didYouMean } from '../../../lib/suggest.js'
import { quoted } from '../../../lib/text.js'
import type { Via } from '../../../lib/transport/transport.js'
import { isAddress, isCidr, parseName } from '../../../lib/x509/names.js'
import { ROLES, type Role, type VaultSettings } from '../model.js'

const HOST = /^\w[\w.-]{0,252}$/
// "@" and "\" are for directory accounts: alice@corp.example, CORP\alice.
const USER = /^[\p{L}\p{N}_][\p{L}\p{N}_.-]{0,127}(?:[@\\][\p{L}\p{N}_][\p{L}\p{N}_.-]{0,127})?$/u
const INSTANCE = /^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\/[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$/
const LONGEST_SOCKET_PATH = 107
// U+FFFD is what a byte that is not UTF-8 has been decoded to.
const NOT_IN_A_LINE = /[\p{Cc}\p{Zl}\p{Zp}\uFFFD]/u
export const SAVE_AS_UTF8 = 'Save the file as UTF-8. From Latin-1: iconv -f WINDOWS-1252 -t UTF-8'

function badValue(what: string, text: string, cause: string, hint: string): InputError {
  const value = `${what} ${quoted(text)}`
  if (text.includes('\uFFFD')) return new InputError('bad-value', `${value} is not UTF-8`, SAVE_AS_UTF8)
  return new InputError('bad-value', `${value} ${cause}`, hint)
}

export function parseChoice<T extends string>(text: string, what: string, choices: readonly T[]): T {
  const choice = choices.find((candidate) => candidate === text.trim().toLowerCase())
  if (choice) return choice
  throw badValue(what, text, 'is not known', `${didYouMean(text, choices)}Use one of: ${choices.join(', ')}.`)
}

export function parseRole(text: string): Role {
  return text.trim().toLowerCase() === 'master' ? 'control-plane' : parseChoice(text, 'role', ROLES)
}

function isHost(text: string): boolean {
  return /:|^\d+(\.\d+){3}$/.test(text) ? /^[\w:.]+$/.test(text) && isAddress(text) : HOST.test(text)
}

function withoutBrackets(text: string): string {
  return /^\[(.*:.*)\]$/.exec(text)?.[1] ?? text
}

/** Keeps the case, because the target may be an alias in ~/.ssh/config. */
export function parseTarget(text: string, what: string): string {
  const host = withoutBrackets(text.trim())
  if (isHost(host)) return host
  const hint = 'Give the host alone, such as node1.example.com or 192.0.2.10; the user and the port are set apart.'
  throw badValue(what, text, 'is not a host name, an address or an ssh alias', hint)
}

/** A target as the node's transport understands it. */
export function parseTargetFor(via: Via, text: string, what: string): string {
  if (via === 'qga') return parseSocket(text, what)
  if (via === 'kubevirt') return parseInstance(text, what)
  if (!text.includes('/')) return parseTarget(text, what)
  const hint = "Give the host alone. A guest agent's socket needs --via qga, and NAMESPACE/VMI --via kubevirt."
  throw badValue(what, text, 'is not a host name, an address or an ssh alias', hint)
}

function parseSocket(text: string, what: string): string {
  const path = posix.normalize(parseLine(text, what))
  if (!path.startsWith('/') || path.endsWith('/')) {
    const hint = "With via qga, the target is the guest agent's socket, such as /run/qemu/worker-1.qga."
    throw badValue(what, text, 'is not the absolute path of a socket', hint)
  }
  // A longer path would be truncated silently, and might then be another guest's socket.
  if (Buffer.byteLength(path) <= LONGEST_SOCKET_PATH) return path
  const hint = 'Give a shorter symbolic link to the socket.'
  throw badValue(what, text, `is longer than the ${LONGEST_SOCKET_PATH} bytes that a socket's path may have`, hint)
}

function parseInstance(text: string, what: string): string {
  if (INSTANCE.test(text.trim())) return text.trim()
  const hint = 'With via kubevirt, the target is a VirtualMachineInstance, in lower case, such as tenant-a/worker-1.'
  throw badValue(what, text, 'is not NAMESPACE/VMI', hint)
}

export function parseImage(text: string, what: string): string {
  if (isImage(text)) return text
  throw badValue(what, text, 'is not the name of an image', 'Write it like registry.example.com/NAME:TAG.')
}

export function parseUser(text: string, what: string): string {
  if (USER.test(text.trim())) return text.trim()
  throw badValue(what, text, 'is not a user name', 'Use letters, digits, "_", "." and "-", and do not begin with "-".')
}

export function parseBastion(text: string, what: string): string {
  const bastion = text.trim()
  const at = bastion.lastIndexOf('@')
  const hostAndPort = bastion.slice(at + 1)
  const [, host = hostAndPort, port = '22'] = /^(\[.*\]|[^:]*):(\d+)$/.exec(hostAndPort) ?? []
  const validUser = at < 0 || USER.test(bastion.slice(0, at))
  if (validUser && isHost(withoutBrackets(host)) && Number(port) >= 1 && Number(port) <= 65535) return bastion
  throw badValue(what, text, 'is not [user@]host[:port]', 'Write it like jump.example.com or admin@[2001:db8::1]:2222.')
}

export function parseLine(text: string, what: string): string {
  const line = text.trim()
  if (line !== '' && line.length <= 4096 && !NOT_IN_A_LINE.test(line)) return line
  throw badValue(what, text, 'is not one line of text', 'Use 1 to 4096 characters, with no control characters.')
}

export function parseFolder(text: string, what: string): string {
  const path = posix.normalize(parseLine(text, what)).replace(/\/$/, '')
  if (path.startsWith('/')) return path
  const hint = 'Give the whole path, such as /var/lib/kubelet/pki.'
  throw badValue(what, text, 'is not an absolute path to a folder', hint)
}

export function parseLifetime(text: string, what: string): number {
  const milliseconds = parseDuration(text)
  if (milliseconds !== undefined && milliseconds >= SECOND && milliseconds <= 100 * YEAR) return milliseconds
  throw badValue(what, text, 'is not a length of time from 1s to 100y', 'Give a number and a unit, such as 90d or 12h.')
}

export function parseSanRule(text: string, what: string): string {
  if (!text.includes('/')) return parseName(text, what)
  if (isCidr(text.trim())) return text.trim()
  throw badValue(what, text, 'is not a CIDR range', 'Write it like 10.96.0.0/12 or fd00::/64.')
}

export function parseInterfaceGlob(text: string, what: string): string {
  if (/^[^\s/\p{Cc}\uFFFD]{1,64}$/u.test(text.trim())) return text.trim()
  throw badValue(what, text, 'is not an interface name', 'Give a name such as eth1, or a pattern such as "wg*".')
}

// These become part of a URL, where ".." would lead to another of Vault's endpoints.
const VAULT_NAME = /^\w[\w.-]{0,127}$/

export function parseVaultMount(text: string, what: string): string {
  const mount = text.trim().replace(/^\/|\/$/g, '')
  if (mount.split('/').every((name) => VAULT_NAME.test(name))) return mount
  const hint = 'Give the path alone, such as kubelet-pki; the address is VAULT_ADDR.'
  throw badValue(what, text, 'is not a path in Vault', hint)
}

export function parseVaultRole(text: string, what: string): string {
  if (VAULT_NAME.test(text.trim())) return text.trim()
  throw badValue(what, text, 'is not the name of a role in Vault', 'Use letters, digits, "_", "." and "-".')
}

/** Parses a line of a .pub file, and drops its comment. */
export function parseHostKey(text: string, what: string): string {
  const [, type, base64 = ''] = /^(ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp\d+)\s+([\w+/]+=*)(\s|$)/.exec(text.trim()) ?? []
  // The blob begins with its own type, after a four-byte length.
  if (type && Buffer.from(base64, 'base64').toString('latin1', 4).startsWith(type)) return `${type} ${base64}`
  const hint = 'Give the line of /etc/ssh/ssh_host_ed25519_key.pub on the node.'
  throw new InputError('bad-host-key', `${what} is not an SSH public key`, hint)
}

/** A mount may have slashes of its own. */
export function parseMountAndRole(text: string): VaultSettings {
  const [, mount, role] = /^(.+)\/([^/]+)$/.exec(text.trim()) ?? []
  if (mount && role) return { mount: parseVaultMount(mount, 'the mount'), role: parseVaultRole(role, 'the role') }
  throw new InputError('bad-flag', `--vault ${quoted(text)} is not MOUNT/ROLE`, 'Write it like kubelet-pki/kubelet.')
}
