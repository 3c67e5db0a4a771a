import { randomBytes } from 'node:crypto'
import * as fs from 'node:fs'
import { basename, dirname, join, resolve } from 'node:path'
import { CertletError, codeOf, messageOf } from '../errors.js'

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

/**
 * After a crash at any moment, the file holds either its old text or the new.
 * An existing file keeps its mode, unless `mode` marks a secret by shutting out group and others.
 */
export function writeDurably(path: string, text: string | Uint8Array, mode = 0o644): void {
  try {
    const target = followLinks(path)
    const temporary = join(dirname(target), `.${basename(target)}.${randomBytes(6).toString('hex')}.tmp`)
    try {
      writeSynced(temporary, text, mode, fs.statSync(target, { throwIfNoEntry: false }))
      fs.renameSync(temporary, target)
    } catch (error) {
      fs.rmSync(temporary, { force: true })
      throw error
    }
    syncFolder(dirname(target))
  } catch (error) {
    throw writeFailure(path, error)
  }
}

function writeSynced(path: string, text: string | Uint8Array, mode: number, replaced: fs.Stats | undefined): void {
  const file = fs.openSync(path, 'wx', mode)
  try {
    if ((mode & 0o077) === 0) fs.fchmodSync(file, mode)
    else if (replaced) fs.fchmodSync(file, replaced.mode & 0o777)
    if (replaced && process.getuid?.() === 0) keepOwner(file, replaced)
    fs.writeFileSync(file, text)
    fs.fsyncSync(file)
  } finally {
    fs.closeSync(file)
  }
}

function keepOwner(file: number, { uid, gid }: fs.Stats): void {
  try {
    fs.fchownSync(file, uid, gid)
  } catch {
    // A courtesy, so that sudo does not take a file from its owner. NFS and user namespaces may refuse it.
  }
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
