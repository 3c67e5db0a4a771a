import type { Context } from '../../../core/context/context.js'
import {
  CA_ROTATION,
  type CaHistory,
  knownCas,
  type Rotation,
  type RotationStage,
  readCaHistory,
  writeCaHistory,
} from '../../../core/folder/ca-rotation.js'
import { checkCaKey, keptKeyPath, readBundle } from '../../../core/folder/ca-store.js'
import { keepCaKeysOutOfGit } from '../../../core/folder/git-guard.js'
import { withFolderLock } from '../../../core/folder/lock/folder-lock.js'
import { CertletError, codeOf, InputError } from '../../../lib/errors.js'
import { printable } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { arrangeFiles } from './files.js'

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
