import {
  CA_ROTATION,
  type CaHistory,
  knownCas,
  type Rotation,
  readCaHistory,
  type Stage,
  writeCaHistory,
} from '../../cluster/ca-rotation.js'
import { checkCaKey, readBundle } from '../../cluster/ca-store.js'
import { keepCaKeysOutOfGit } from '../../cluster/git-guard.js'
import { withFolderLock } from '../../cluster/lock.js'
import { CertletError, codeOf, InputError } from '../../errors.js'
import { printable } from '../../text.js'
import type { Certificate } from '../../x509/certificate.js'
import type { Run } from '../run.js'
import { arrangeFiles, keptKeyPath } from './files.js'

const position = ({ rotation }: CaHistory): string => `${rotation?.to.certificate.fingerprint} ${rotation?.stage}`

/** The folder's way through a rotation. The stage is written first and pki/ follows, so a kill leaves no doubt. */
export class Course {
  history: CaHistory

  constructor(private readonly run: Run) {
    this.history = readCaHistory(run.folder.dir)
    const { fingerprint } = run.cas.bundle[0]
    if (this.history.rotation && !knownCas(this.history).some((ca) => ca.certificate.fingerprint === fingerprint)) {
      throw new InputError(
        'rotation-mismatch',
        `pki/kubelet-ca.crt begins with neither CA of the rotation in ${CA_ROTATION}`,
        'Restore pki/ from git. If the CA was replaced on purpose, delete "rotation" from that file.',
      )
    }
  }

  /** Completes a change of stage that was cut off. */
  async catchUp(): Promise<void> {
    if (this.history.rotation) await this.#record(this.history)
  }

  /** `saveKey` runs before anything refers to the new CA. */
  async begin(rotation: Rotation, saveKey: () => void): Promise<void> {
    const earlier = this.history.rotation ? knownCas(this.history) : this.history.earlier
    await this.#record({ earlier, rotation }, saveKey)
  }

  async enter(rotation: Rotation, stage: Stage): Promise<Rotation> {
    const next = { ...rotation, stage }
    if (stage !== rotation.stage) await this.#record({ ...this.history, rotation: next })
    return next
  }

  async end(ended: CaHistory['ended']): Promise<void> {
    await this.#record({ earlier: knownCas(this.history), ended })
  }

  /** Refuses to make a CA the signer while its key is not at hand. */
  requireKey(ca: Certificate, keyFile: string | undefined, flag: string): void {
    const { dir } = this.run.folder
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

  async #record(history: CaHistory, first?: () => void): Promise<void> {
    const { dir } = this.run.folder
    // A change of stage moves keys from one name to another.
    if (history.rotation) keepCaKeysOutOfGit(dir, { readOnly: this.run.options.readOnly })
    if (this.run.options.readOnly) return
    await withFolderLock(dir, () => {
      if (position(readCaHistory(dir)) !== position(this.history)) {
        throw new CertletError('busy', 'another run has moved the CA rotation on', 'See certlet pki show.')
      }
      first?.()
      if (history !== this.history) writeCaHistory(dir, history)
      if (history.rotation) arrangeFiles(dir, history.rotation)
    })
    this.history = history
    this.run.reloadCas()
  }
}
