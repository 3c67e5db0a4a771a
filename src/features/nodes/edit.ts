import type { Context } from '../../core/context/context.js'
import { refuseLossyRewrite } from '../../core/folder/config/config-file.js'
import { ClusterFolder } from '../../core/folder/folder.js'
import { isManagedByCertlet, managerOf, usesSigner } from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import type { RunReport } from '../../core/rollout/result.js'
import { findNode, selectNodes } from '../../core/rollout/select.js'
import { namesOf } from '../../lib/collections.js'
import { InputError } from '../../lib/errors.js'
import { hasStrayed, type MoveOptions, move } from '../kubelet-certs/index.js'
import { type EntryEdit, editEntry } from './edit-entry.js'

interface EditOptions extends Omit<MoveOptions, 'to'> {
  /** An undefined value removes the field from the entry. */
  given: Partial<NodeSpec>
}

export interface EditReport extends EntryEdit {
  /** The rollout, if nodes were to move to or from the signer. */
  moved?: RunReport
}

function singleName({ names, resume }: EditOptions): string | undefined {
  const [name] = names
  return names.length === 1 && !resume && !/[*?]/.test(name ?? '') ? name : undefined
}

/** Only these edits need Kubernetes. The others should not wait for its API. */
export function involvesSigner(dir: string, options: EditOptions): boolean {
  const name = singleName(options)
  return (
    name === undefined || options.given.managedBy === 'signer' || usesSigner(findNode(ClusterFolder.open(dir), name))
  )
}

/** Changes one entry, moves nodes to or from the signer, or both. */
export async function editNodes(context: Context, options: EditOptions): Promise<EditReport> {
  const { folder } = context
  refuseLossyRewrite(folder.dir)
  const { given, caKeyFile } = options
  const { managedBy, ...fields } = given
  const to = managedBy === 'agent' ? undefined : managedBy
  const name = singleName(options)
  const hasFields = Object.keys(fields).length > 0
  if (name !== undefined && !(to && (await mustMove(context, { ...findNode(folder, name), ...fields }, to))))
    return editEntry(context, name, given, caKeyFile)
  if (!to || (name === undefined && hasFields)) {
    const cause = 'only --managed-by signer and --managed-by certlet take several nodes, with no other change'
    throw new InputError('usage', cause, 'Name one node.')
  }

  // The entry comes first, since the move may need the new target, and the signer the new names.
  const edited = name !== undefined && hasFields ? (await editEntry(context, name, fields, caKeyFile)).changes : []
  const before = selectNodes(folder, options)
  const moved = await move(context, { ...options, to })
  const current = (spec: NodeSpec): NodeSpec => folder.find(spec.name) ?? spec
  const planned = new Set(namesOf(moved.nodes.filter(({ plan }) => plan?.length)))
  const changes = before.flatMap((spec) => {
    const now = planned.has(spec.name) ? to : managerOf(current(spec))
    return now === managerOf(spec) ? [] : { node: spec.name, field: 'managedBy', from: managerOf(spec), to: now }
  })
  return { nodes: before.map(current), changes: [...edited, ...changes], needsRotation: false, notices: [], moved }
}

async function mustMove(context: Context, spec: NodeSpec, to: MoveOptions['to']): Promise<boolean> {
  return to === 'signer' || usesSigner(spec) || (isManagedByCertlet(spec) && (await hasStrayed(context, spec)))
}
