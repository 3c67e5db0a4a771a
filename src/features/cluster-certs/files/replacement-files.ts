// The files of the transaction that puts replacements in the place of a node's leaves.
import { posix } from 'node:path'
import type { NodeScript } from '../../../core/node/script.js'
import {
  commandOf,
  type FileGroup,
  type GroupMember,
  type ShellCall,
  type Transaction,
} from '../../../core/node/transaction.js'
import { namesOf } from '../../../lib/collections.js'
import { toPem } from '../../../lib/x509/certificate.js'
import { neededEnds } from '../inventory/life.js'
import { caCertificatesOf } from '../lookup.js'
import type { CaEdit, Leaf, NodePki, Replacement } from '../model.js'
import { earliest, replacedEnds } from './ca-differences.js'
import { caGroupsOf, draftOf, expectEditable, expectKeptFiles, pathOfEdit, publicKeyPemOf } from './ca-files.js'
import { datedLoginPath, rotatedLoginPath } from './kubelet-login.js'
import { isPreviousKey, keepPrevious } from './previous.js'
import { FILES_SHELL } from './shell.js'

type ReplacementFiles = Required<Pick<Transaction, 'files' | 'expect' | 'shell' | 'values' | 'cleanUp'>>

/** With no replacements, it serves to end an earlier run's transaction, whose files are in the node's record. */
export function replacementFiles(
  pki: NodePki,
  replacements: readonly Replacement[],
  caEdits: readonly CaEdit[] = [],
): ReplacementFiles {
  // The files of one folder are renamed by one command, if they are next to each other.
  const sorted = replacements.toSorted((one, other) => folderOf(one).localeCompare(folderOf(other)))
  const leaves = sorted.map(({ leaf }) => leaf)
  const keyPaths = sorted.map(({ keyPath }) => keyPath)
  const keyFolders = keyPaths.flatMap((path) => /\/certlet\/(new-[\w-]+)\/[^/]+$/.exec(path)?.[1] ?? [])
  const expectKeys: ShellCall[] = [
    ['expect_keys', ...keyPaths],
    ...caEdits.flatMap((edit) => expectKeptFiles(pki, edit)),
  ]
  const ownFiles = caEdits.filter((edit) => !leaves.some((leaf) => sharesKubeconfig(leaf, edit)))
  return {
    shell: FILES_SHELL,
    expect: sorted.length + caEdits.length === 0 ? [] : [...expectFiles(leaves, caEdits), ...expectKeys],
    files: [
      ...caGroupsOf(ownFiles),
      ...sorted.map((replacement, number) => groupOf(pki, replacement, number, caEdits)),
    ],
    values: { replaced: namesOf(leaves).join(' '), key_folders: [...new Set(keyFolders)].join(' ') },
    cleanUp: [['clean_up_replacements']],
  }
}

/** A script that changes nothing, and fails as the transaction would for files that it cannot replace. */
export function replaceableCheck(leaves: readonly Leaf[], caEdits: readonly CaEdit[] = []): NodeScript {
  return { ...FILES_SHELL, entry: commandOf(expectFiles(leaves, caEdits)) }
}

function pathsOf({ storage }: Leaf): string[] {
  return storage.kind === 'embedded' ? [storage.kubeconfig] : [...new Set([storage.certificatePath, storage.keyPath])]
}

const folderOf = ({ leaf }: Replacement): string => posix.dirname(pathsOf(leaf)[0] ?? '')

/** A file has one draft, so a kubeconfig's CA is edited along with its pair. */
const sharesKubeconfig = ({ storage }: Leaf, edit: CaEdit): boolean =>
  storage.kind === 'embedded' && storage.kubeconfig === pathOfEdit(edit)

function expectFiles(leaves: readonly Leaf[], caEdits: readonly CaEdit[]): ShellCall[] {
  const leafPaths = leaves.flatMap(pathsOf)
  const caPaths = new Set(caEdits.filter(({ kind }) => kind !== 'manifest').map(pathOfEdit))
  return [
    ['check_previous_format'],
    ['expect_distinct', ...leafPaths, ...[...caPaths].filter((path) => !leafPaths.includes(path))],
    ...leaves.map(expectLeaf),
    ...caEdits.flatMap(expectEditable),
  ]
}

function expectLeaf({ storage, chain: [old] }: Leaf, number: number): ShellCall {
  const certificate = old?.der.toString('base64') ?? ''
  if (storage.kind === 'files') return ['expect_files', number, storage.certificatePath, storage.keyPath, certificate]
  return ['expect_embedded', number, storage.kubeconfig, certificate, publicKeyPemOf(old)]
}

function groupOf(pki: NodePki, replacement: Replacement, number: number, caEdits: readonly CaEdit[]): FileGroup {
  const { leaf, keyPath } = replacement
  // A rollback keeps nothing, so that a second one does not go forward again.
  const first = isPreviousKey(keyPath) ? [] : keepPrevious(replacement, number)
  const own = caEdits.filter((edit) => sharesKubeconfig(leaf, edit))
  return {
    group: leaf.name,
    members: membersOf(pki, replacement, { number, first, caDrafts: own.flatMap(draftOf) }),
    restoreUntil: earliest([...neededEnds(leaf.chain, caCertificatesOf(pki, leaf.ca)), ...replacedEnds(own)]),
  }
}

/** `first` runs before the group's first draft is written. */
function membersOf(
  pki: NodePki,
  { leaf, chain, keyPath }: Replacement,
  { number, first, caDrafts }: { number: number; first: ShellCall[]; caDrafts: ShellCall[] },
): GroupMember[] {
  const { storage } = leaf
  const pem = toPem(chain)
  const both = (path: string): GroupMember => ({ replace: path, by: [...first, ['draft_key', keyPath, pem]] })
  const link = rotatedLoginPath(pki, leaf)
  if (link) {
    const dated = datedLoginPath(link, new Date(Date.now() + pki.facts.clockSkewMs))
    const login = [both(dated), { link, to: posix.basename(dated) }]
    if (storage.kind === 'files') return login
    return [
      ...login,
      { replace: storage.kubeconfig, by: [['draft_kubeconfig', number, 'refer_to_pair', link], ...caDrafts] },
    ]
  }
  if (storage.kind === 'embedded') {
    const embed: ShellCall = ['draft_kubeconfig', number, 'embed_pair', Buffer.from(pem).toString('base64'), keyPath]
    return [{ replace: storage.kubeconfig, by: [...first, embed, ...caDrafts] }]
  }
  if (storage.certificatePath === storage.keyPath) return [both(storage.keyPath)]
  return [
    { replace: storage.keyPath, by: [...first, ['draft_key', keyPath]] },
    { replace: storage.certificatePath, by: [['draft_certificate', pem]] },
  ]
}
