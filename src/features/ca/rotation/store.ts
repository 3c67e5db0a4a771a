import { existsSync, readFileSync, renameSync, rmSync } from 'node:fs'
import { dirname } from 'node:path'
import { type RotationStage, rolesOf } from '../../../core/ca-rotation/stages.js'
import type { Context } from '../../../core/context/context.js'
import {
  CA_ROTATION,
  type CaHistory,
  type KnownCa,
  knownCas,
  type Rotation,
  readCaHistory,
  writeCaHistory,
} from '../../../core/folder/ca-rotation.js'
import {
  caCertificatePath,
  caChainPath,
  caKeyPath,
  checkCaKey,
  inspectCaKey,
  keptKeyPath,
  readBundle,
} from '../../../core/folder/ca-store.js'
import { keepCaKeysOutOfGit } from '../../../core/folder/git-guard.js'
import { withFolderLock } from '../../../core/folder/lock/folder-lock.js'
import { syncFolder, writeDurably, writeFailure } from '../../../core/folder/storage/durable.js'
import { CertletError, codeOf, InputError } from '../../../lib/errors.js'
import { printable } from '../../../lib/text.js'
import { type Certificate, matchesKey, toPem } from '../../../lib/x509/certificate.js'

const position = ({ rotation }: CaHistory): string => `${rotation?.to.certificate.fingerprint} ${rotation?.stage}`

/** Records a rotation's stage, and keeps pki/ in step. The stage is written first, so pki/ can be repaired after a kill. */
export class CaRotationStore {
  history: CaHistory

  constructor(private readonly context: Pick<Context, 'folder' | 'cas' | 'dryRun'>) {
    this.history = readCaHistory(context.folder.dir)
    const { fingerprint } = context.cas.bundle[0]
    if (this.history.rotation && !knownCas(this.history).some((ca) => ca.certificate.fingerprint === fingerprint)) {
      throw new InputError(
        'rotation-mismatch',
        `pki/kubelet-ca.crt begins with neither CA of the rotation in ${CA_ROTATION}`,
        'Restore pki/ from git. If the CA was replaced on purpose, delete "rotation" from that file.',
      )
    }
  }

  /** Completes a change of stage that was interrupted. */
  async repairFiles(): Promise<void> {
    if (this.history.rotation) await this.#record(this.history)
  }

  /** `saveKey` runs before anything refers to the new CA. */
  async begin(rotation: Rotation, saveKey: () => void): Promise<void> {
    const earlier = this.history.rotation ? knownCas(this.history) : this.history.earlier
    await this.#record({ earlier, rotation }, saveKey)
  }

  async enter(rotation: Rotation, stage: RotationStage): Promise<Rotation> {
    const next = { ...rotation, stage }
    if (stage !== rotation.stage) await this.#record({ ...this.history, rotation: next })
    return next
  }

  async end(ended: CaHistory['ended']): Promise<void> {
    await this.#record({ earlier: knownCas(this.history), ended })
  }

  /** Refuses to make a CA the signer while its key is missing. */
  requireKey(ca: Certificate, keyFile: string | undefined, flag: string): void {
    const { dir } = this.context.folder
    if (readBundle(dir)[0].fingerprint === ca.fingerprint) return
    const path = keyFile || keptKeyPath(dir, ca)
    try {
      checkCaKey(dir, path, ca)
    } catch (cause) {
      const code = codeOf(cause) ?? 'bad-ca-key'
      if (code === 'bad-ca-key') throw cause
      const message = `the key of ${ca.subject} is not at ${printable(path)}`
      throw new InputError(code, message, `Give it with ${flag}.`, { cause })
    }
  }

  async #record(history: CaHistory, beforeWriting?: () => void): Promise<void> {
    const { dir } = this.context.folder
    // A change of stage moves keys from one name to another.
    if (history.rotation) keepCaKeysOutOfGit(dir, { readOnly: this.context.dryRun })
    if (this.context.dryRun) return
    await withFolderLock(dir, () => {
      if (position(readCaHistory(dir)) !== position(this.history)) {
        throw new CertletError('busy', 'another run has changed the stage of the CA rotation', 'See certlet pki show.')
      }
      beforeWriting?.()
      if (history !== this.history) writeCaHistory(dir, history)
      if (history.rotation) arrangeFiles(dir, history.rotation)
    })
    this.history = history
    this.context.cas.reload()
  }
}

/** Where a new key is kept until the rotation is recorded. A key that a killed run left here has signed nothing. */
export const draftKeyPath = (dir: string): string => `${caKeyPath(dir)}.draft`

/** Brings pki/ to a stage. If interrupted it can be run again, and meanwhile no certificate is issued without its chain. */
export function arrangeFiles(dir: string, rotation: Rotation): void {
  const { signs, alsoTrusted } = rolesOf(rotation)
  const signer = rotation[signs]
  const second = alsoTrusted ? [rotation[alsoTrusted].certificate] : []
  const bundle = [signer.certificate, ...second, ...rotation.others]
  const crossCertificates = second.length > 0 ? rotation.toChain : []
  const chain = signs === 'from' ? rotation.fromChain : crossCertificates
  claimDraftKey(dir, rotation.to.certificate)
  const [current] = readBundle(dir)
  if (current.fingerprint !== signer.certificate.fingerprint) swapKeys(dir, current, signer)
  if (chain.length > 0) writeIfChanged(caChainPath(dir), toPem(chain))
  writeIfChanged(caCertificatePath(dir), toPem(bundle))
  if (chain.length === 0) rmSync(caChainPath(dir), { force: true })
}

function claimDraftKey(dir: string, ca: Certificate): void {
  const draft = draftKeyPath(dir)
  const key = existsSync(draft) ? inspectCaKey(dir, draft).key : undefined
  if (key && matchesKey(ca, key)) move(draft, keptKeyPath(dir, ca))
}

/** Keys are only ever renamed, and never over another file. */
function swapKeys(dir: string, current: Certificate, next: KnownCa): void {
  const [inUse, waiting] = [caKeyPath(dir), keptKeyPath(dir, next.certificate)]
  let aside = keptKeyPath(dir, current)
  // A run that was interrupted before it wrote the bundle has swapped them already.
  if (!existsSync(waiting) && (next.key === 'folder' || existsSync(aside))) return
  while (existsSync(aside)) aside += '~'
  if (existsSync(inUse)) move(inUse, aside)
  if (existsSync(waiting)) move(waiting, inUse)
}

function move(from: string, to: string): void {
  try {
    renameSync(from, to)
    syncFolder(dirname(to))
  } catch (error) {
    throw writeFailure(to, error)
  }
}

function writeIfChanged(path: string, text: string): void {
  if (!existsSync(path) || readFileSync(path, 'utf8') !== text) writeDurably(path, text)
}
