import type { Report } from '../../../core/cli/command.js'
import { DRY_RUN } from '../../../core/cli/messages.js'
import { describeExpiry } from '../../../core/cli/results.js'
import { day, listed, plural } from '../../../lib/text.js'
import { CA_WORDS, type CaName, type CaRecord, type RenewReport, renewReport } from '../../cluster-certs/index.js'
import type { NamedCa } from '../choose.js'
import { isUnfinished } from './plan.js'

interface CaResult {
  name: CaName
  notAfter: Date
  /** Undefined if this run left the CA as it was. */
  previousNotAfter: Date | undefined
}

export interface StalePods {
  /** NAMESPACE/NAME. */
  names: string[]
  deadline: Date
}

export interface ExtendReport extends RenewReport {
  cas: CaResult[]
  /** Undefined unless the kubernetes CA's extension has been published. */
  stalePods: StalePods | undefined
}

/** `record` is as it was before the nodes changed. It may hold an unfinished extension of a CA that was not chosen. */
export function caResults(chosen: readonly NamedCa[], record: CaRecord | undefined): CaResult[] {
  const extended = (record?.changes ?? [])
    .filter(isUnfinished)
    .map(({ name, from, to }) => ({ name, notAfter: to.notAfter, previousNotAfter: from.notAfter }))
  const unchanged = chosen
    .filter(({ name }) => !extended.some((ca) => ca.name === name))
    .map((ca) => ({ name: ca.name, notAfter: ca.certificate.notAfter, previousNotAfter: undefined }))
  return [...extended, ...unchanged]
}

type Outcome = 'extended' | 'unchanged' | 'unfinished' | 'planned'

export function extendReport(report: ExtendReport, dryRun: boolean): Report {
  const { cas, stalePods, nodes, notices, error } = report
  const { json, failed } = renewReport(report, dryRun)
  // The summary and the last line say all there is to say of an interrupt.
  const { text } = renewReport({ ...report, error: error?.code === 'interrupted' ? undefined : error }, dryRun)
  const outcomeOf = ({ previousNotAfter }: CaResult): Outcome => {
    if (!previousNotAfter) return 'unchanged'
    if (dryRun) return 'planned'
    return failed ? 'unfinished' : 'extended'
  }
  const hasPass = nodes.length > 0 || error !== undefined
  const lines = [
    ...cas.map((ca) => caLine(ca, outcomeOf(ca))),
    ...(hasPass ? [text] : [...notices, ...(dryRun ? [DRY_RUN] : [])]),
    ...(stalePods ? podLines(stalePods) : []),
    ...(dryRun ? [] : nextSteps(cas, failed === true)),
  ]
  const caJson = (ca: CaResult) => ({
    name: CA_WORDS[ca.name],
    outcome: outcomeOf(ca),
    notAfter: ca.notAfter.toISOString(),
    previousNotAfter: ca.previousNotAfter?.toISOString() ?? null,
  })
  const pods = stalePods?.names.map((name) => ({ name, status: 'stale', deadline: stalePods.deadline.toISOString() }))
  return { json: { cas: cas.map(caJson), ...json, pods: pods ?? [] }, text: lines.join('\n'), failed }
}

const WORDS: Record<Outcome, string> = {
  extended: 'extended until',
  unchanged: 'left as it is; it already lasts until',
  unfinished: 'not yet extended everywhere; its new end is',
  planned: 'would be extended until',
}

function caLine({ name, notAfter, previousNotAfter }: CaResult, outcome: Outcome): string {
  const earlier = previousNotAfter ? `, in place of ${day(previousNotAfter)}` : ''
  return `${CA_WORDS[name]} CA: ${WORDS[outcome]} ${describeExpiry(notAfter)}${earlier}`
}

function podLines({ names, deadline }: StalePods): string[] {
  if (names.length === 0) return []
  const step = deadline > new Date() ? 'Restart them before' : 'Restart them now: it ended on'
  return [
    `${plural(names.length, 'stale pod')} started with the earlier certificate, and may still hold it: ${listed(names)}`,
    `  ${step} ${describeExpiry(deadline)}. certlet cluster status lists those that remain.`,
  ]
}

function nextSteps(cas: readonly CaResult[], failed: boolean): string[] {
  if (failed) return ['To finish the extension, run this command again.']
  const previous = cas.find(({ name }) => name === 'ca')?.previousNotAfter
  if (!previous) return []
  const when = previous > new Date() ? `before ${describeExpiry(previous)}` : 'now'
  return [`Every other kubeconfig for this cluster needs the new ca.crt ${when}.`]
}
