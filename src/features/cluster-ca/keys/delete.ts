// Deletes the kept keys that no rotation needs.
import { posix } from 'node:path'
import type { NodeScript } from '../../../core/node/script.js'
import { CertletError } from '../../../lib/errors.js'
import { printable } from '../../../lib/text.js'
import { isSameCa } from '../../../lib/x509/ca-identity.js'
import { isSignedByAny } from '../../../lib/x509/certificate.js'
import {
  type CaTarget,
  caOf,
  caRecordOf,
  inspectPki,
  keptFolderOf,
  keptNameOf,
  type Member,
  type NodePki,
  readPrevious,
} from '../../cluster-certs/index.js'
import deleteSource from './delete.sh?raw'

const errors = {
  'cannot-delete': (path: string): [string, string] => [
    `cannot delete ${path}`,
    'The disk may be read-only: check mount on the node, then run this again.',
  ],
}
const DELETE: NodeScript = { entry: 'delete_keys', uses: ['lock'], sources: [deleteSource], errors }

/**
 * Ends a rotation on the control planes. Afterwards ca.key is the only CA key there, and `cluster rollback` has no pair
 * of a dropped CA. The nodes are read again first, since a deleted key cannot be brought back.
 */
export async function deleteKeys(members: readonly Member[], targets: readonly CaTarget[]): Promise<void> {
  for (const member of members) {
    member.pki = await inspectPki(member.node, 'control-plane')
    refuseWhileKeyInUse(member, targets)
  }
  const dropped = targets.flatMap((target) => target.dropped)
  for (const member of members) {
    const previous = await readPrevious(member.node, member.pki)
    const outdated = previous.filter(({ chain }) => isSignedByAny(chain, dropped)).map(({ keyPath }) => keyPath)
    await deleteOn(member, keptNamesInUse(member.pki), outdated)
  }
}

/** A run that was killed before it wrote the record leaves a key that nothing trusts. */
export async function deleteUnrecordedKeys(members: readonly Member[]): Promise<void> {
  const recorded = caRecordOf(members)?.rotation?.cas.flatMap(({ from, to }) => [from, to]) ?? []
  for (const member of members) {
    const { pki } = member
    const trusted = pki.cas.flatMap(({ certificates }) => certificates)
    const spared = [...recorded, ...trusted].map(keptNameOf).concat(keptNamesInUse(pki))
    if (pki.keptKeys.some((name) => !spared.includes(name))) await deleteOn(member, spared, [])
  }
}

async function deleteOn(member: Member, spared: readonly string[], files: readonly string[]): Promise<void> {
  const { node, pki } = member
  await node.run(DELETE, { kept_folder: keptFolderOf(pki), spared: spared.join(' '), other_files: files.join('\n') })
  member.pki = { ...pki, keptKeys: pki.keptKeys.filter((name) => spared.includes(name)) }
}

/** Those that the controller manager signs with: by its manifest, or as it still runs. */
function keptFilesInUse(pki: NodePki): string[] {
  const declared = pki.csrSigning?.signers.map(({ certificatePath }) => certificatePath) ?? []
  const running = pki.components.flatMap(({ flags }) => [...flags.values()])
  return [...declared, ...running].filter((path) => path.startsWith(`${keptFolderOf(pki)}/`))
}

const keptNamesInUse = (pki: NodePki): string[] => keptFilesInUse(pki).map((path) => posix.parse(path).name)

function refuseWhileKeyInUse({ spec, pki }: Member, targets: readonly CaTarget[]): void {
  const refusal = (why: string) =>
    new CertletError('ca-key-in-use', `no CA key was deleted, because on ${spec.name} ${why}`, 'Run this again.')
  const [inUse] = keptFilesInUse(pki)
  // With no target, an interrupted --compromised has left it on a copy of the present key, which then stays.
  if (inUse && targets.some(({ name }) => name === 'ca'))
    throw refusal(`the controller manager still signs with ${printable(inUse)}`)
  for (const { name, signer } of targets) {
    if (!pki.keptKeys.includes(keptNameOf(signer))) continue
    const file = caOf(pki, name)
    const isInPlace = file?.key?.matches && isSameCa(file.certificates[0], signer)
    if (!isInPlace || file.key?.path.startsWith(keptFolderOf(pki)))
      throw refusal(`the key of ${name} is not yet in its place`)
  }
}
