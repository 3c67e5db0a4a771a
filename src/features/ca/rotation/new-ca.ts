import type { KeyObject } from 'node:crypto'
import { existsSync } from 'node:fs'
import { firstStage } from '../../../core/ca-rotation/order.js'
import type { RotationPath } from '../../../core/ca-rotation/stages.js'
import type { Context } from '../../../core/context/context.js'
import { type CaHistory, knownCas, type Rotation } from '../../../core/folder/ca-rotation.js'
import {
  caProblem,
  keyFileText,
  readCaKey,
  readChain,
  readSigningKey,
  type SigningKey,
} from '../../../core/folder/ca-store.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import { keepCaKeysOutOfGit, keepOutOfGit } from '../../../core/folder/git-guard.js'
import { PASSPHRASE_VARIABLE } from '../../../core/folder/passphrase.js'
import { scaffoldFolder } from '../../../core/folder/scaffold.js'
import { writeDurably } from '../../../core/folder/storage/durable.js'
import { InputError } from '../../../lib/errors.js'
import { printable } from '../../../lib/text.js'
import type { Prompter } from '../../../lib/transport/prompt-clock.js'
import { isSelfIssued } from '../../../lib/x509/ca-identity.js'
import { type Certificate, matchesKey } from '../../../lib/x509/certificate.js'
import { crossSign, makeCa } from '../../../lib/x509/issue.js'
import { describeKey, generateKey, KEY_TYPES, type KeyType } from '../../../lib/x509/keys.js'
import { unusedCaName } from '../choose-ca.js'
import { draftKeyPath } from './store.js'

export interface NewCaOptions {
  caKeyFile: string | undefined
  /** Where the new key is kept, if not in the folder. A key that is there already is used. */
  newKeyFile: string | undefined
  keyType: KeyType | undefined
  lifetimeMs: number | undefined
  compromised: boolean
  lostKey: boolean
  /** Leave a company's hierarchy for a self-signed CA. */
  selfSigned: boolean
}

/** Makes the next CA in memory, and chooses the path to it. It writes nothing. */
export async function makeNewCa(
  context: Context,
  history: CaHistory,
  options: NewCaOptions,
): Promise<{ rotation: Rotation; saveKey(): void }> {
  const { dir } = context.folder
  const { newKeyFile } = options
  const [old, ...rest] = context.cas.bundle
  refuseUnintended(context.folder, old, options)
  const guardKeys = (readOnly: boolean): void => {
    keepCaKeysOutOfGit(dir, { readOnly })
    if (newKeyFile) keepOutOfGit(dir, newKeyFile, 'the new CA key', { readOnly })
  }
  guardKeys(true)
  const problem = caProblem(dir, old)
  if (problem && problem.code !== 'ca-expired') throw problem
  const oldKey = await readOldKey(context, old, options, options.compromised || problem !== undefined)

  const canCrossSign = oldKey !== undefined && old.pathLength !== 0 && isSelfIssued(old)
  const overlapping = canCrossSign ? 'cross-signed' : 'bundle-first'
  let path: RotationPath = problem ? 'expired' : overlapping
  if (options.compromised) path = 'compromised'

  const past = [...context.cas.bundle, ...knownCas(history).map(({ certificate }) => certificate)]
  const given =
    newKeyFile && existsSync(newKeyFile) ? await readGivenKey(dir, newKeyFile, past, context.prompter) : undefined
  const key = given ?? (await generateKey(options.keyType ?? keyTypeLike(old)))
  const certificate = makeCa(key, { name: unusedCaName(past), lifetimeMs: options.lifetimeMs })
  // Starting over drops both CAs of the rotation under way. A root above the old CA goes too, or its certificates stay valid.
  const fromChain = history.rotation ? [] : readChain(dir)
  const isDropped = (ca: Certificate): boolean =>
    knownCas(history).some((known) => known.certificate.fingerprint === ca.fingerprint) ||
    [old, ...fromChain].some((below) => below.isSignedBy(ca))

  const oldKeyPlace = options.caKeyFile ? 'elsewhere' : 'folder'
  const rotation: Rotation = {
    stage: firstStage(path),
    path,
    began: new Date().toISOString(),
    from: { certificate: old, key: oldKey ? oldKeyPlace : 'lost' },
    to: { certificate, key: newKeyFile ? 'elsewhere' : 'folder' },
    fromChain,
    toChain: oldKey && path === 'cross-signed' ? [crossSign({ certificate: old, key: oldKey.key }, certificate)] : [],
    others: rest.filter((ca) => !isDropped(ca)),
  }
  const passphrase = oldKey ? oldKey.passphrase : process.env[PASSPHRASE_VARIABLE] || undefined
  const saveKey = (): void => {
    scaffoldFolder(dir)
    guardKeys(false)
    if (!given) writeDurably(newKeyFile ?? draftKeyPath(dir), keyFileText(key, passphrase), 0o600)
  }
  return { rotation, saveKey }
}

function refuseUnintended({ settings }: ClusterFolder, old: Certificate, options: NewCaOptions): void {
  if (settings.vault) {
    throw new InputError(
      'ca-in-vault',
      'Vault holds the CA, and pki rotate would make a self-signed one on this machine',
      'Rotate the issuer in Vault, as docs/kubelet-ca.md describes.',
    )
  }
  if (!isSelfIssued(old) && !options.selfSigned) {
    throw new InputError(
      'ca-not-self-signed',
      `the CA was signed by ${old.issuer}, and pki rotate would make a self-signed one`,
      'To stay under that root, see "A CA that others keep" in docs/kubelet-ca.md. To leave it, pass --self-signed.',
    )
  }
  if (options.caKeyFile && !options.newKeyFile) {
    throw new InputError(
      'usage',
      'the CA key is kept outside the folder, so the new key needs a file too',
      'Name a file for it with --new-key-file. It is written with mode 0600, and the old key is left as it is.',
    )
  }
}

/** Unless `optional`, a missing key is refused: a fresh clone is a likelier cause than a loss. */
async function readOldKey(
  context: Pick<Context, 'folder' | 'prompter'>,
  old: Certificate,
  { caKeyFile, lostKey }: NewCaOptions,
  optional: boolean,
): Promise<SigningKey | undefined> {
  if (lostKey) return undefined
  try {
    return await readSigningKey(context.folder.dir, caKeyFile, old, context.prompter)
  } catch (cause) {
    if (!(cause instanceof InputError)) throw cause
    if (optional && cause.code === 'no-ca-key' && !caKeyFile) return undefined
    throw new InputError(cause.code, cause.message, `${cause.hint} If it is lost for good, pass --lost-key.`, { cause })
  }
}

async function readGivenKey(dir: string, file: string, past: Certificate[], prompter?: Prompter): Promise<KeyObject> {
  const { key } = await readCaKey(dir, file, prompter)
  const owner = past.find((ca) => matchesKey(ca, key))
  if (!owner) return key
  const cause = `${printable(file)} holds the key of ${owner.subject}, and a new CA needs a new key`
  throw new InputError('key-reused', cause, 'Give --new-key-file a path where there is no file yet.')
}

function keyTypeLike({ publicKey }: Certificate): KeyType {
  const name = describeKey(publicKey)
    .replace(/ECDSA|[ -]/g, '')
    .toLowerCase()
  return KEY_TYPES.find((type) => type === name) ?? 'p256'
}
