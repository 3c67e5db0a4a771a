import { stderrColour } from '../../core/cli/colour.js'
import type { Report } from '../../core/cli/command.js'
import { DRY_RUN, successText } from '../../core/cli/messages.js'
import { terminalPrompter } from '../../core/cli/prompt.js'
import { type RunFlags, withContext } from '../../core/cli/with-context.js'
import type { Context } from '../../core/context/context.js'
import type { ClusterFolder } from '../../core/folder/folder.js'
import { CertletError, InputError, interruptedError } from '../../lib/errors.js'
import { printable } from '../../lib/text.js'
import { AnswerCache } from '../../lib/transport/answer-cache.js'
import { planJson, planText } from './plan-output.js'
import type { Plan, Step } from './step.js'

export interface PlanFlags extends RunFlags {
  yes?: boolean
}

export interface Planner {
  /** Called for the plan, and again for each step. */
  openFolder(): ClusterFolder
  /** Gets a dry-run Context that has not connected to the API. Every refusal belongs here. */
  plan(context: Context): Promise<Plan>
}

type InContext = <T>(dryRun: boolean, work: (context: Context) => Promise<T>) => Promise<T>

/** Plans, shows the plan, asks, runs the steps in order, and reports. */
export async function runPlan(flags: PlanFlags, planner: Planner): Promise<Report> {
  const answers = new AnswerCache()
  const inContext: InContext = (dryRun, work) =>
    withContext({ ...flags, 'dry-run': dryRun }, work, { askCluster: false, answers, folder: planner.openFolder() })

  const plan = await inContext(true, (context) => planner.plan(context))
  const dryRun = flags['dry-run'] === true
  const shown = planText(plan, flags.verbose === true)
  const json = { ...planJson(plan), dir: flags.dir, dryRun, notices: [] }
  if (plan.steps.length === 0) return { json, text: `${shown}\n\n${resultText(plan.nothingToDo, [], plan)}` }
  if (dryRun) return { json, text: `${shown}\n\n${DRY_RUN}` }

  process.stderr.write(`${shown}\n\n`)
  if (!flags.yes) await confirm()
  const notices = new Set<string>()
  for (const [index, step] of plan.steps.entries()) {
    process.stderr.write(`${stderrColour.bold(`[${index + 1}/${plan.steps.length}] ${printable(step.title)}`)}\n`)
    for (const notice of await inContext(false, (context) => runStep(context, step))) notices.add(notice)
  }
  return { json: { ...json, notices: [...notices] }, text: resultText(plan.done, [...notices], plan) }
}

async function confirm(): Promise<void> {
  const prompter = terminalPrompter()
  if (!prompter) {
    const cause = 'there is no terminal on which to ask, so nothing was changed'
    throw new InputError('confirmation-needed', cause, 'To carry out this plan, add --yes.')
  }
  if (!(await prompter.confirm('Go ahead?')))
    throw new CertletError(
      'cancelled',
      'cancelled, so nothing was changed',
      'To carry out this plan, run this again and answer y.',
    )
}

async function runStep(context: Context, step: Step): Promise<string[]> {
  const notices = await step.apply(context)
  if (context.interrupt.aborted) throw interruptedError()
  // An operation reports an error that belongs to no node by `progress.fail`, and goes on.
  if (process.exitCode)
    throw new CertletError('step-failed', 'this step did not finish', 'Fix the error above, and run this again.')
  return notices ?? []
}

function resultText(result: string, notices: readonly string[], { closing }: Plan): string {
  const noticeLines = notices.flatMap((notice) => notice.split('\n'))
  return [successText(result, noticeLines), ...closing.map(printable)].join('\n')
}
