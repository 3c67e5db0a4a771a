// Removes CA keys from a node, and never destroys the last copy of one.

import type { KeyObject } from 'node:crypto'
import { relative } from 'node:path'
import type { Context } from '../../../core/context/context.js'
import { knownCas, readCaHistory } from '../../../core/folder/ca-rotation.js'
import { caKeyPath, inspectCaKey, keyFileText, readSigningKey } from '../../../core/folder/ca-store.js'
import { caKeyFiles, keepOutOfGit } from '../../../core/folder/git-guard.js'
import { hasLogin } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { PASSPHRASE_VARIABLE } from '../../../core/folder/passphrase.js'
import { writeDurably } from '../../../core/folder/storage/durable.js'
import type { OwnCas } from '../../../core/node/ca-files.js'
import {
  CA_KEY_DRAFT,
  CA_KEY_FILE,
  type CaKeyFile,
  deleteCaKeys,
  fetchCaKey,
  listCaKeys,
} from '../../../core/node/ca-keys.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { sha256Hex } from '../../../lib/digest.js'
import { asCertletError, CertletError, codeOf, InputError, tryOr } from '../../../lib/errors.js'
import { matchesKey, toPem } from '../../../lib/x509/certificate.js'
import { isEncryptedKey, parsePrivateKey } from '../../../lib/x509/keys.js'
import { isSameKey } from '../../../lib/x509/public-key.js'
import { mayKeepCaKey } from './records.js'

type FolderAndCas = Pick<Context, 'folder' | 'cas'>

export interface OtherCopies {
  caKeyFile: string | undefined
  /** Recorded nodes whose copies are removed in the same run. */
  leaving?: readonly string[]
}

/** The CA keys on a node, except a kubelet-ca.key of a CA that this folder never had: another folder manages that. */
export async function findCaKeys(cas: OwnCas, node: RemoteNode): Promise<CaKeyFile[]> {
  return (await listCaKeys(node)).flatMap((file) => {
    if (file.name !== CA_KEY_FILE) return file
    // Without openssl on the node, assume that the key belongs to the certificate beside it.
    const publicKey = file.publicKey === undefined ? file.certificates[0]?.publicKey : file.publicKey
    const isOwn = [...cas.bundle, ...file.certificates].some(
      (ca) => publicKey && matchesKey(ca, publicKey) && cas.everHad(ca),
    )
    return isOwn ? { ...file, publicKey } : []
  })
}

/** A key with no other known copy is first saved in pki/. Returns a notice for each, whose subject is the node. */
export async function removeCaKeys(
  context: FolderAndCas,
  node: RemoteNode,
  files: readonly CaKeyFile[],
  copies: OtherCopies,
): Promise<string[]> {
  const isExpendable = ({ name, publicKey }: CaKeyFile): boolean =>
    name === CA_KEY_DRAFT || (publicKey ? hasOtherCopy(context, node.spec.name, publicKey, copies) : false)
  const lastCopies = files.filter((file) => !isExpendable(file))
  await deleteCaKeys(node, files.filter(isExpendable))
  const notices: string[] = []
  for (const file of lastCopies) {
    const path = await saveKey(context.folder.dir, node, file)
    await deleteCaKeys(node, [file])
    notices.push(`had the only known copy of ${file.name}, which is now in ${path}; delete it if you do not need it`)
  }
  return notices
}

function hasOtherCopy({ folder, cas }: FolderAndCas, holder: string, key: KeyObject, copies: OtherCopies): boolean {
  const { caKeyFile, leaving = [] } = copies
  const [signing] = cas.bundle
  const holdsIt = (path: string): boolean => {
    const publicKey = inspectCaKey(folder.dir, path).key
    if (publicKey) return isSameKey(publicKey, key)
    // A key that openssl encrypted hides its public half. If it is the signing key, this run has already opened it.
    return matchesKey(signing, key) && [caKeyFile, caKeyPath(folder.dir)].includes(path)
  }
  const paths = [...caKeyFiles(folder.dir), ...(caKeyFile ? [caKeyFile] : [])]
  if (paths.some((path) => tryOr(false, () => holdsIt(path)))) return true
  // A rotation records where it last saw the keys of its CAs.
  if (!matchesKey(signing, key))
    return knownCas(readCaHistory(folder.dir)).some((ca) => ca.key !== 'lost' && matchesKey(ca.certificate, key))
  const staying = folder.nodes.filter(({ name }) => name !== holder && !leaving.includes(name))
  return staying.some((spec) => mayKeepCaKey(folder, spec) && folder.state.get(spec.name).holdsCaKey)
}

async function saveKey(dir: string, node: RemoteNode, { name, certificates }: CaKeyFile): Promise<string> {
  const text = `${(await fetchCaKey(node, name)).text?.trim()}\n`
  if (!text.includes('PRIVATE KEY-----\n')) {
    const cause = `${node.settings.pkiDir}/${name} holds no key in PEM, so it cannot be saved`
    throw new CertletError('bad-ca-key', cause, 'Check that file on the node, and delete it.')
  }
  // Named by its content, so that it replaces no other key.
  const path = `${caKeyPath(dir)}.saved-${sha256Hex(text).slice(0, 16)}`
  const passphrase = process.env[PASSPHRASE_VARIABLE]
  const stored = passphrase && !isEncryptedKey(text) ? keyFileText(parsePrivateKey(text), passphrase) : text
  keepOutOfGit(dir, path, 'a CA key')
  writeDurably(path, stored + toPem(certificates), 0o600)
  return relative(dir, path)
}

/** Refuses to take the CA key from these nodes if no other copy is known. */
export async function refuseLosingLastKey(
  context: Context,
  from: readonly NodeSpec[],
  keyFile: string | undefined,
): Promise<void> {
  const { dir, nodes, state } = context.folder
  // A node without a login got no key at the last CA rotation, so its copy may be of another CA.
  const holders = nodes.filter(
    (spec) => state.get(spec.name).holdsCaKey && (hasLogin(spec) || from.some(({ name }) => name === spec.name)),
  )
  const [last] = holders
  const [ca] = context.cas.bundle
  if (!last || holders.some(({ name }) => !from.some((spec) => spec.name === name))) return
  try {
    // An encrypted key counts as a copy only if its passphrase is known.
    await readSigningKey(dir, keyFile, ca, context.prompter)
  } catch (cause) {
    if (codeOf(cause) === 'wrong-passphrase' || codeOf(cause) === 'passphrase-needed') {
      const message = `${last.name} may hold the only usable copy of the CA key: ${asCertletError(cause).message}`
      const hint = `Give the passphrase in CERTLET_PASSPHRASE. If it is lost, move the encrypted key aside and run: certlet pki import --from-node ${last.name}`
      throw new InputError('last-ca-key', message, hint, { cause })
    }
    const hint = 'Show that there is another with --ca-key-file, or copy kubelet-ca.key from that node into pki/ first.'
    throw new InputError('last-ca-key', `${last.name} may hold the only copy of the CA key`, hint, { cause })
  }
}
