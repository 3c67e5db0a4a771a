import type { NodeSpec, Role } from '../../../core/folder/model.js'
import type { Selection } from '../../../core/rollout/select.js'
import { type CertletError, InputError } from '../../../lib/errors.js'
import { didYouMean } from '../../../lib/suggest.js'
import { matchesGlob, quoted } from '../../../lib/text.js'
import type { Discovery } from './discover.js'
import type { Member, Unreachable } from './member.js'

type Known = { spec: NodeSpec; nodeName?: string } | { name: string; role: Role }

export interface Targets extends Omit<Discovery, 'apiError'> {
  members: Member[]
  unreachable: Unreachable[]
}

const SEE_STATUS = 'certlet cluster status lists the nodes. Name none to choose them all.'
const REPEAT_FLAG = 'To log in to several control planes, repeat --control-plane.'

const namesOfNode = (node: Known): string[] =>
  'spec' in node ? [node.spec.name, node.nodeName ?? node.spec.name] : [node.name]

function isNamedBy(typed: string, node: Known): boolean {
  // A host that was given by its address can be chosen by it.
  if ('spec' in node && node.spec.role === 'control-plane' && node.spec.target === typed) return true
  return namesOfNode(node).some((name) => matchesGlob(name, typed.toLowerCase()))
}

/** For before the cluster answers, when a name that matches nothing is not yet an error. */
export function isSelected({ names, role }: Selection, node: Known): boolean {
  if (role !== undefined && role !== ('spec' in node ? node.spec : node).role) return false
  return names.length === 0 || names.some((typed) => isNamedBy(typed, node))
}

/** Set if the Nodes could not be listed, and the selection may match some of them. */
export function whyIncomplete({ apiError }: Discovery, { names }: Selection): CertletError | undefined {
  return names.length === 0 || names.some((name) => /[*?]/.test(name)) ? apiError : undefined
}

/** Applies names, globs and a role to all that is known. An empty selection is refused, so that a typo does not pass. */
export function selectTargets(
  { members, unreachable }: Pick<Targets, 'members' | 'unreachable'>,
  { workers, unseen, apiError }: Discovery,
  selection: Selection,
): Targets {
  const all: Known[] = [...members, ...unreachable, ...workers, ...unseen]
  const refusal = (code: string, cause: string, guess = ''): InputError =>
    apiError
      ? new InputError(code, `${cause} among those known without the cluster: ${apiError.message}`, apiError.hint)
      : new InputError(code, cause, guess + SEE_STATUS)
  const unknown = selection.names.find((typed) => !all.some((node) => isNamedBy(typed, node)))
  if (unknown !== undefined) {
    const guess = unknown.includes('@') ? `${REPEAT_FLAG} ` : didYouMean(unknown, all.flatMap(namesOfNode))
    throw refusal('unknown-node', `no node matches ${quoted(unknown)}`, guess)
  }
  const isChosen = (node: Known): boolean => isSelected(selection, node)
  if (!all.some(isChosen)) throw refusal('no-nodes', `no chosen node has the role ${selection.role}`)
  return {
    members: members.filter(isChosen),
    unreachable: unreachable.filter(isChosen),
    workers: workers.filter(isChosen),
    unseen: unseen.filter(isChosen),
  }
}

/** `--control-plane cp-1 cp-2 cp-3` logs in to the first, and chooses only the other two. */
export function leftOutWarnings(
  named: readonly NodeSpec[],
  members: readonly Member[],
  selection: Selection,
): string[] {
  const leftOut = members.filter((member) => !isSelected(selection, member))
  if (leftOut.length === members.length) return []
  return leftOut
    .filter(({ spec }) => named.some(({ target }) => target === spec.target))
    .map(({ spec }) => `${spec.name} is left out, since only the nodes named as arguments are chosen. ${REPEAT_FLAG}`)
}
