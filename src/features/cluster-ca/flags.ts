import { repeatableFlag } from '../../core/cli/flags.js'
import { rolloutFlags } from '../../core/cli/run-flags.js'
import { YEAR } from '../../lib/duration.js'
import { InputError } from '../../lib/errors.js'
import { didYouMean } from '../../lib/suggest.js'
import { quoted } from '../../lib/text.js'
import { CA_NAMES, CA_WORDS, type CaName, parseLifetime } from '../cluster-certs/index.js'

const WORDS = Object.values(CA_WORDS)

export const caFlag = repeatableFlag('The CA to change; repeat it for several. By default, all.', WORDS.join('|'))

/** A CA changes on all nodes, and a run continues the last one by itself. */
const { role: _role, resume: _resume, ...allNodesFlags } = rolloutFlags
export const caRolloutFlags = allNodesFlags

/** From --ca. Empty if none is named. */
export function parseCaNames(typed: readonly string[] = []): CaName[] {
  const words = typed.flatMap((text) => text.split(',')).map((word) => word.trim().toLowerCase())
  const unknown = words.find((word) => !WORDS.some((known) => known === word))
  if (unknown === undefined) return CA_NAMES.filter((name) => words.includes(CA_WORDS[name]))
  const hint = `${didYouMean(unknown, WORDS)}Use one of: ${WORDS.join(', ')}.`
  throw new InputError('bad-flag', `--ca ${quoted(unknown)} is not known`, hint)
}

/** Ten years by default, as kubeadm's. */
export const parseClusterCaLifetime = (text: string | undefined): number => parseLifetime(text) ?? 10 * YEAR

export const caWordsOf = (cas: readonly { name: CaName }[]): string => cas.map(({ name }) => CA_WORDS[name]).join(', ')
