// The files of a transaction that carry out a node's CA edits. Their drafts are written by ca-files.sh.
import { posix } from 'node:path'
import type { FileGroup, ShellCall } from '../../../core/node/transaction.js'
import { groupBy } from '../../../lib/collections.js'
import { tryOr } from '../../../lib/errors.js'
import { type Certificate, toPem } from '../../../lib/x509/certificate.js'
import { keptCertificatePath, keptKeyPath } from '../ca/record.js'
import type { CaEdit, CopyEdit, ManifestEdit, NodePki } from '../model.js'
import { earliest, replacedEndsInUse } from './ca-differences.js'

export const pathOfEdit = (edit: CaEdit): string => (edit.kind === 'copy' ? edit.copy.path : edit.path)

/** One group for each CA: its certificates, its key and the manifest only work together. */
export function caGroupsOf(edits: readonly CaEdit[]): FileGroup[] {
  // A file has one draft, however many of its clusters change.
  const files = [...groupBy(edits.toSorted(inWritingOrder), pathOfEdit)]
  const groups = groupBy(files, ([, [edit]]) => edit?.name ?? '')
  return [...groups].map(([group, members]) => ({
    group,
    members: members.map(([path, own]) => ({ replace: path, by: [...own.flatMap(draftOf), ...keepDate(own)] })),
    restoreUntil: earliest(replacedEndsInUse(members.flatMap(([, own]) => own))),
  }))
}

/** The controller manager leaves ca.crt before that becomes a bundle, and returns to it afterwards. */
function inWritingOrder(one: CaEdit, other: CaEdit): number {
  const rank = (edit: CaEdit): number => {
    if (edit.kind !== 'manifest') return 1
    return edit.keptCa ? 0 : 2
  }
  // The files of one folder are renamed by one command, if they are next to each other.
  const folder = (edit: CaEdit): string => posix.dirname(pathOfEdit(edit))
  return rank(one) - rank(other) || folder(one).localeCompare(folder(other))
}

/** A login counts as stale if its kubeconfig is newer than its process, and here the login has not changed. */
const keepDate = ([edit]: readonly CaEdit[]): ShellCall[] =>
  edit?.kind === 'copy' && edit.copy.storage === 'embedded' ? [['keep_date']] : []

/** Each edits `$draft`, which begins as a copy of the file. */
export function draftOf(edit: CaEdit): ShellCall[] {
  if (edit.kind === 'key') return [['draft_key', edit.from]]
  if (edit.kind === 'manifest') return changedLines(edit).map(({ number, after }) => ['draft_line', number, after])
  const { copy, certificates } = edit
  if (copy.storage === 'file') return [['draft_bundle', ...placesOf(edit)]]
  return [['draft_embedded_ca', joined(copy.certificates), Buffer.from(toPem(certificates)).toString('base64')]]
}

/** Fails for a file that has changed since it was read, or that cannot be edited. */
export function expectEditable(edit: CaEdit): ShellCall[] {
  if (edit.kind === 'key') return []
  if (edit.kind === 'manifest')
    return changedLines(edit).map(({ number, before }) => ['expect_line', edit.path, number, before])
  const { path, storage, certificates, clusters = 1 } = edit.copy
  if (storage === 'embedded') return [['expect_embedded_ca', path, joined(certificates), clusters]]
  return [['expect_bundle', path, joined(certificates), joined(edit.certificates), ...placesOf(edit)]]
}

/** A CA's key is overwritten only while the node keeps another copy of it, if it is still needed. */
export function expectKeptFiles(pki: NodePki, edit: CaEdit): ShellCall[] {
  const expectKey = (ca: Certificate): ShellCall => ['expect_kept_key', keptKeyPath(pki, ca), publicKeyPemOf(ca)]
  if (edit.kind === 'key') return [edit.signer, ...(edit.stillNeeded ? [edit.stillNeeded] : [])].map(expectKey)
  if (edit.kind === 'copy' || !edit.keptCa) return []
  return [
    expectKey(edit.keptCa),
    ['expect_kept_certificate', keptCertificatePath(pki, edit.keptCa), publicKeyPemOf(edit.keptCa)],
  ]
}

/** As openssl prints it. Empty if the key is damaged. */
export const publicKeyPemOf = (certificate: Certificate | undefined): string =>
  tryOr('', () => certificate?.publicKey.export({ type: 'spki', format: 'pem' }).toString() ?? '')

const joined = (certificates: readonly Certificate[]): string => toPem(certificates).replaceAll('\n', '')

/** A certificate that stays keeps its text. */
function placesOf({ copy, places }: CopyEdit): string[] {
  return places.map(toPem).map((pem, index) => (pem === copy.certificates[index]?.pem ? 'same' : pem))
}

function changedLines(edit: ManifestEdit): { number: number; before: string; after: string }[] {
  const after = edit.after.split('\n')
  return edit.before
    .split('\n')
    .map((before, index) => ({ number: index + 1, before, after: after[index] ?? '' }))
    .filter((line) => line.before !== line.after)
}
