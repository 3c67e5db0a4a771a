// Takes CA keys off a node, and never destroys the last copy of one.
import { createHash, type KeyObject } from 'node:crypto'
import { relative } from 'node:path'
import type { Context } from '../../../core/context/context.js'
import { knownCas, readCaHistory } from '../../../core/folder/ca-rotation.js'
import { caKeyPath, inspectCaKey, keyFileText } from '../../../core/folder/ca-store.js'
import { caKeyFiles, keepOutOfGit } from '../../../core/folder/git-guard.js'
import { PASSPHRASE_VARIABLE } from '../../../core/folder/passphrase.js'
import { writeDurably } from '../../../core/folder/storage/durable.js'
import {
  CA_KEY_DRAFT,
  CA_KEY_FILE,
  type CaKeyFile,
  deleteCaKeys,
  fetchCaKey,
  listCaKeys,
} from '../../../core/node/ca-keys.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { CertletError } from '../../../lib/errors.js'
import { matchesKey, toPem } from '../../../lib/x509/certificate.js'
import { isEncryptedKey, parsePrivateKey } from '../../../lib/x509/keys.js'
import { isSameKey } from '../../../lib/x509/public-key.js'
import { mayKeepCaKey } from './records.js'

export interface OtherCopies {
  caKeyFile: string | undefined
  /** Recorded nodes that are giving up theirs in the same run. */
  leaving?: readonly string[]
}

/** Every copy but the key in use of a CA that this folder never had: that is another folder's business. */
export async function findCaKeys({ cas }: Context, node: RemoteNode): Promise<CaKeyFile[]> {
  return (await listCaKeys(node)).flatMap((file) => {
    if (file.name !== CA_KEY_FILE) return file
    // Without openssl, the key in use is taken to be that of the certificate beside it.
    const publicKey = file.publicKey === undefined ? file.certificates[0]?.publicKey : file.publicKey
    const isOwn = [...cas.bundle, ...file.certificates].some(
      (ca) => publicKey && matchesKey(ca, publicKey) && cas.everHad(ca),
    )
    return isOwn ? { ...file, publicKey } : []
  })
}

/** A key of which no other copy is known is saved in pki/ first. Returns a notice for each such key, without its subject. */
export async function removeCaKeys(
  context: Context,
  node: RemoteNode,
  files: readonly CaKeyFile[],
  copies: OtherCopies,
): Promise<string[]> {
  const isSpare = ({ name, publicKey }: CaKeyFile): boolean =>
    name === CA_KEY_DRAFT || (publicKey ? hasOtherCopy(context, node.spec.name, publicKey, copies) : false)
  const [spare, last] = [files.filter(isSpare), files.filter((file) => !isSpare(file))]
  await deleteCaKeys(node, spare)
  const notices: string[] = []
  for (const file of last) {
    const path = await saveKey(context, node, file)
    await deleteCaKeys(node, [file])
    notices.push(`had the only known copy of ${file.name}, which is now in ${path}; delete it if you do not need it`)
  }
  return notices
}

function hasOtherCopy(
  context: Context,
  holder: string,
  key: KeyObject,
  { caKeyFile, leaving = [] }: OtherCopies,
): boolean {
  const { folder, cas } = context
  const [signing] = cas.bundle
  const holdsIt = (path: string): boolean => {
    try {
      const peeked = inspectCaKey(folder.dir, path).key
      // A key that openssl encrypted does not say whose it is. One that is given for signing has been opened.
      if (peeked === undefined) return matchesKey(signing, key) && [caKeyFile, caKeyPath(folder.dir)].includes(path)
      return isSameKey(peeked, key)
    } catch {
      return false
    }
  }
  if ([...caKeyFiles(folder.dir), ...(caKeyFile ? [caKeyFile] : [])].some(holdsIt)) return true
  if (!matchesKey(signing, key)) return isAccountedFor(context, key)
  const staying = folder.nodes.filter(({ name }) => name !== holder && !leaving.includes(name))
  return staying.some((spec) => mayKeepCaKey(folder, spec) && folder.state.get(spec.name).holdsCaKey)
}

/** A rotation notes where it last saw the keys of its CAs. */
function isAccountedFor({ folder }: Context, key: KeyObject): boolean {
  return knownCas(readCaHistory(folder.dir)).some((ca) => ca.key !== 'lost' && matchesKey(ca.certificate, key))
}

async function saveKey({ folder }: Context, node: RemoteNode, { name, certificates }: CaKeyFile): Promise<string> {
  const text = `${(await fetchCaKey(node, name)).text?.trim()}\n`
  if (!text.includes('PRIVATE KEY-----\n')) {
    const cause = `${node.settings.pkiDir}/${name} holds no key in PEM, so it cannot be saved`
    throw new CertletError('bad-ca-key', cause, 'Look at that file on the node, and delete it.')
  }
  // Named by its content, so that it replaces no other key.
  const path = `${caKeyPath(folder.dir)}.saved-${createHash('sha256').update(text).digest('hex').slice(0, 16)}`
  const passphrase = process.env[PASSPHRASE_VARIABLE]
  const stored = passphrase && !isEncryptedKey(text) ? keyFileText(parsePrivateKey(text), passphrase) : text
  keepOutOfGit(folder.dir, path, 'a CA key')
  writeDurably(path, stored + toPem(certificates), 0o600)
  return relative(folder.dir, path)
}
