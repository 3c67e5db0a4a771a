import { randomBytes } from 'node:crypto'
import * as fs from 'node:fs'
import { basename, dirname, join, resolve } from 'node:path'
import { CertletError, codeOf, messageOf, tryOr } from '../../../lib/errors.js'

const FULL = ['the disk is full', 'Free some space there, and run the command again.']
const DENIED = ['permission denied', 'Run certlet as the owner of the folder, or change its permissions.']
const CAUSES: Record<string, string[]> = {
  ENOSPC: FULL,
  EDQUOT: FULL,
  EROFS: ['the file system is read-only', 'Mount it for writing, or work in a writable copy of the folder.'],
  EACCES: DENIED,
  EPERM: DENIED,
}

export function writeFailure(path: string, error: unknown): CertletError {
  if (error instanceof CertletError) return error
  const [cause = messageOf(error), hint = 'Check the path and its disk, and run the command again.'] =
    CAUSES[codeOf(error) ?? ''] ?? []
  return new CertletError('write-failed', `cannot write ${path}: ${cause}`, hint, { cause: error })
}

/** Runs `write`, and turns its failure into an error that names `path`. */
export function writing<T>(path: string, write: () => T): T {
  try {
    return write()
  } catch (error) {
    throw writeFailure(path, error)
  }
}

/**
 * After a crash at any moment, the file holds either its old contents or the new. An existing file keeps its mode,
 * unless `mode` marks a secret by excluding group and others.
 */
export function writeDurably(path: string, text: string | Uint8Array, mode = 0o644): void {
  const file = new PendingFile(path, mode)
  file.write(text)
  file.commit()
}

/** `writeDurably` in pieces. Until `commit` the data is in a temporary file, which any failure removes. */
export class PendingFile {
  readonly path: string
  private readonly target: string
  private descriptor: number | undefined

  /** `like` is the file whose mode and owner it takes. */
  constructor(
    private readonly name: string,
    mode = 0o644,
    like = name,
  ) {
    this.target = writing(name, () => followLinks(name))
    this.path = join(dirname(this.target), `.${basename(this.target)}.${randomBytes(6).toString('hex')}.tmp`)
    this.attempt(() => {
      const replaced = fs.statSync(like, { throwIfNoEntry: false })
      const file = fs.openSync(this.path, 'wx', mode)
      this.descriptor = file
      if ((mode & 0o077) === 0) fs.fchmodSync(file, mode)
      else if (replaced) fs.fchmodSync(file, replaced.mode & 0o777)
      // Best effort, so that running under sudo does not change a file's owner. NFS and user namespaces may refuse it.
      if (replaced && process.getuid?.() === 0) tryOr(undefined, () => fs.fchownSync(file, replaced.uid, replaced.gid))
    })
  }

  write(text: string | Uint8Array): void {
    this.attempt(() => fs.writeFileSync(this.descriptor ?? -1, text))
  }

  /** Flushes and closes the temporary file. */
  sync(): void {
    this.attempt(() => {
      if (this.descriptor !== undefined) fs.fsyncSync(this.descriptor)
      this.close()
    })
  }

  commit(): void {
    this.sync()
    this.attempt(() => {
      fs.renameSync(this.path, this.target)
      syncFolder(dirname(this.target))
    })
  }

  /** Does nothing after `commit`. */
  discard(): void {
    try {
      this.close()
      fs.rmSync(this.path, { force: true })
    } catch {
      // The failure that led here is the one to report.
    }
  }

  private close(): void {
    const file = this.descriptor
    this.descriptor = undefined
    if (file !== undefined) fs.closeSync(file)
  }

  private attempt(step: () => void): void {
    try {
      step()
    } catch (error) {
      this.discard()
      throw writeFailure(this.name, error)
    }
  }
}

/** Creates a folder and its parents if they are missing. Git keeps no empty folder, so a fresh clone may lack one. */
export function makeFolder(path: string): void {
  const created = writing(path, () => fs.mkdirSync(path, { recursive: true }))
  if (created) writing(path, () => syncFolder(dirname(created)))
}

/** Whether this user may write to the path, or create it. */
export function canWrite(path: string): boolean {
  if (!fs.existsSync(path)) return canWrite(dirname(path))
  try {
    fs.accessSync(path, fs.constants.W_OK)
    return true
  } catch {
    return false
  }
}

export function removeIfPresent(path: string): void {
  writing(path, () => fs.rmSync(path, { force: true }))
}

export function followLinks(path: string): string {
  try {
    return fs.realpathSync(path)
  } catch (error) {
    if (codeOf(error) !== 'ENOENT') throw error
    const dangling = fs.lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink()
    return dangling ? followLinks(resolve(fs.realpathSync(dirname(path)), fs.readlinkSync(path))) : path
  }
}

/** Makes a new or renamed file's name survive a power cut. */
export function syncFolder(path: string): void {
  const folder = fs.openSync(path, 'r')
  try {
    fs.fsyncSync(folder)
  } catch (error) {
    // Some shared and network file systems cannot sync a folder.
    if (!['EINVAL', 'ENOTSUP'].includes(codeOf(error) ?? '')) throw error
  } finally {
    fs.closeSync(folder)
  }
}
