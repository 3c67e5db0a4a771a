import { parseHostKey } from '../../core/folder/config/values.js'
import { readPemFile } from '../../core/folder/pem-file.js'
import { codeOf, InputError, messageOf } from '../../lib/errors.js'
import { printable, quoted } from '../../lib/text.js'

const FLAG = '--host-key'
const HINT = 'Give /etc/ssh/ssh_host_ed25519_key.pub of the node, or what ssh-keyscan prints for it.'
/** In order of preference, each with the number of fields in its blob. */
const TYPES = new Map([
  ['ssh-ed25519', 2],
  ['ecdsa-sha2-nistp256', 3],
  ['ecdsa-sha2-nistp384', 3],
  ['ecdsa-sha2-nistp521', 3],
  ['ssh-rsa', 3],
])
const PRIVATE = /PRIVATE KEY|PuTTY-User-Key-File|b3BlbnNzaC1rZXkt/
const KEY_TEXT = /(^|\s)(ssh|ecdsa|sk)-\S+\s+AAAA/

const refusal = (cause: string, hint = HINT): InputError => new InputError('bad-host-key', `${FLAG} ${cause}`, hint)

/** One machine's public host key, from a file or from the text itself: a .pub line, or lines of ssh-keyscan. */
export function readHostKey(fileOrText: string): string {
  const text = PRIVATE.test(fileOrText) || KEY_TEXT.test(fileOrText) ? fileOrText : readFile(fileOrText)
  if (PRIVATE.test(text))
    throw refusal('is a private key, which must stay on the node', 'Give the .pub file beside it.')
  const lines = text
    .split(/[\r\n]/)
    .map((line) => line.trim())
    .filter((line) => line !== '' && !line.startsWith('#'))
  const listed = lines.map(fieldsOf).filter(({ type }) => TYPES.has(type))
  const keys = [...new Set(listed.map(({ type, blob }) => completeKey(type, blob)))]
  // Each line of ssh-keyscan -H has a salt of its own, so hashed names cannot be compared.
  const hosts = new Set(listed.map(({ host }) => (host?.startsWith('|') ? '|' : host)))
  if (hosts.size > 1 || keys.length > new Set(listed.map(({ type }) => type)).size)
    throw refusal('holds the keys of several machines', "Give only this node's.")
  const [best] = [...TYPES.keys()].flatMap((type) => keys.filter((key) => key.startsWith(`${type} `)))
  if (best === undefined) throw refusal('holds no Ed25519, ECDSA or RSA public key in the OpenSSH format')
  return best
}

function fieldsOf(line: string): { host: string | undefined; type: string; blob: string } {
  const words = line.split(/\s+/)
  const host = TYPES.has(words[0] ?? '') ? undefined : words.shift()
  const [type = '', blob = ''] = words
  return { host, type, blob }
}

/** A truncated key would otherwise fail only much later, when the node tries to enroll. */
function completeKey(type: string, blob: string): string {
  const key = parseHostKey(`${type} ${blob}`, FLAG)
  const bytes = Buffer.from(blob, 'base64')
  let [end, fields] = [0, 0]
  for (; end + 4 <= bytes.length; fields++) end += 4 + bytes.readUInt32BE(end)
  if (end !== bytes.length || fields !== TYPES.get(type)) throw refusal('is cut short or damaged')
  return key
}

function readFile(path: string): string {
  try {
    return readPemFile(path === '-' ? '/dev/stdin' : path)
  } catch (error) {
    if (codeOf(error) === 'ENOENT') throw refusal(`${quoted(path)} is neither a file nor a public key`)
    throw refusal(`${quoted(path)} cannot be read: ${codeOf(error) ?? printable(messageOf(error))}`)
  }
}
