import { randomBytes } from 'node:crypto'
import { checkNode } from '../../core/folder/config/schema.js'
import { CredentialLog, type Token, type TokenStatus } from '../../core/folder/credentials.js'
import { revokeCredentialsOf } from '../../core/folder/enrollments.js'
import { ClusterFolder } from '../../core/folder/folder.js'
import { withFolderLock } from '../../core/folder/lock/folder-lock.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { givenNames, LOOPBACK_NAMES } from '../../core/node/san-policy.js'
import { sha256Hex } from '../../lib/digest.js'
import { InputError } from '../../lib/errors.js'
import { quoted } from '../../lib/text.js'
import { normalizeName } from '../../lib/x509/names.js'

interface TokenOrder {
  name: string
  ttlMs: number
  /** Fields for the entry of a node that is not recorded yet. */
  given: Partial<NodeSpec>
}

type TokenSummary = Omit<Token, 'hash'> & { status: TokenStatus }

/** The secret has 256 random bits, so a slow hash would add nothing. */
export function mintToken(node: string, ttlMs: number): { text: string; token: Token } {
  const id = randomBytes(6).toString('hex')
  const secret = randomBytes(32).toString('hex')
  const now = Date.now()
  const validity = { createdAt: new Date(now).toISOString(), expiresAt: new Date(now + ttlMs).toISOString() }
  return { text: `certlet1.${id}.${secret}.${node}`, token: { id, node, hash: sha256Hex(secret), ...validity } }
}

/** `recorded` tells whether the node was added to the folder. */
export async function createToken(dir: string, { name, ttlMs, given }: TokenOrder) {
  const folder = ClusterFolder.open(dir)
  const spec = checkNode({ name, ...given, managedBy: 'agent' })
  const credentials = new CredentialLog(folder.dir).refresh()
  const { text, token } = mintToken(spec.name, ttlMs)
  let recorded = false
  await withFolderLock(dir, async () => {
    await folder.editNodes(async (nodes) => {
      const known = nodes.find((node) => node.name === spec.name)
      if (known) {
        refuseChange(known, spec, given)
        return [...nodes]
      }
      refuseSharedTarget(nodes, spec)
      refuseTaken(folder, nodes, spec)
      // An entry that was deleted by hand leaves its key and its tokens behind.
      await revokeCredentialsOf(folder.dir, [spec.name])
      await folder.state.forget([spec.name])
      recorded = true
      return [...nodes, spec]
    })
    await credentials.add([token])
  })
  return { token: text, ...summarise(token, 'valid'), recorded }
}

function refuseChange(known: NodeSpec, spec: NodeSpec, given: Partial<NodeSpec>): void {
  const field = (Object.keys(given) as (keyof NodeSpec)[]).find((key) => String(known[key]) !== String(spec[key]))
  if (field === undefined) return
  const hint = `Leave the flag out, or change the entry first: certlet node edit ${known.name}`
  throw new InputError('node-differs', `${known.name} is recorded already, and its ${field} differs`, hint)
}

function refuseSharedTarget(nodes: readonly NodeSpec[], { name, target }: NodeSpec): void {
  const other = LOOPBACK_NAMES.includes(target) ? undefined : nodes.find((node) => node.target === target)
  if (!other) return
  const hint = `Give another --target, or remove the other node: certlet node remove ${other.name}`
  throw new InputError('shared-target', `${other.name} and ${name} both lead to ${target}`, hint)
}

/** The service grants an entry's names unchecked. Only extra SANs may be shared, such as a load balancer's name. */
function refuseTaken({ state }: ClusterFolder, nodes: readonly NodeSpec[], spec: NodeSpec): void {
  const own = givenNames({ ...spec, extraSans: [] }, []).filter((name) => !LOOPBACK_NAMES.includes(name))
  for (const other of nodes) {
    const held = [...givenNames(other, []), ...(state.get(other.name).sans ?? [])]
    const taken = own.find((name) => held.includes(name))
    if (taken === undefined) continue
    const hint = `Check the name and --target. If ${other.name} has given it up, let that node renew first, or remove it: certlet node remove ${other.name}`
    throw new InputError('name-taken', `${taken} belongs to ${other.name}`, hint)
  }
}

export function listTokens(dir: string): TokenSummary[] {
  const credentials = new CredentialLog(ClusterFolder.open(dir).dir).refresh()
  return credentials.tokens.map((token) => summarise(token, credentials.statusOf(token)))
}

/** Each of `chosen` is a token's ID or a node's name. Returns those that were valid until now. */
export async function revokeTokens(dir: string, chosen: readonly string[]): Promise<TokenSummary[]> {
  const credentials = new CredentialLog(ClusterFolder.open(dir).dir).refresh()
  const known = new Set(credentials.tokens.flatMap(({ id, node }) => [id, node]))
  // If a whole token is given, keep only its ID, so that no error quotes the secret.
  const keys = chosen.map((text) => /certlet1\.(\w{0,12})/.exec(text)?.[1] ?? normalizeName(text) ?? text)
  const unknown = keys.find((key) => !known.has(key))
  if (unknown !== undefined) {
    const cause = `${quoted(unknown)} is neither a token's ID nor a node that has a token`
    throw new InputError('unknown-token', cause, 'See certlet token list --all.')
  }
  const revoked = await credentials.revoke(({ id, node }) => keys.includes(id) || keys.includes(node))
  return revoked.map((token) => summarise(token, 'revoked'))
}

function summarise({ id, node, createdAt, expiresAt }: Token, status: TokenStatus): TokenSummary {
  return { id, node, status, createdAt, expiresAt }
}

/** Revokes the key of the node's agent, and the node's unused tokens. */
export async function revokeAgent(folder: ClusterFolder, name: string): Promise<void> {
  await revokeCredentialsOf(folder.dir, [name], { stays: true })
  await folder.state.update(name, { enrollment: undefined })
}
