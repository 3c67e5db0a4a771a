import type { Report } from '../../../core/cli/command.js'
import { successText } from '../../../core/cli/messages.js'
import { describeSecret } from '../../signer/index.js'
import type { PushResult } from '../push.js'
import { caJson } from './reports.js'

const HEADLINES: Record<PushResult['outcome'], [done: string, planned: string]> = {
  created: ['Wrote the CA and its key to', 'Would write the CA and its key to'],
  updated: ['Updated', 'Would update'],
  unchanged: ['The CA is already in', 'The CA is already in'],
  deleted: ['Deleted', 'Would delete'],
  forgotten: ['Forgot', 'Would forget'],
  absent: ['Nothing is left of', 'Nothing is left of'],
}

export function pushReport({ ca, server, ...result }: PushResult, dryRun: boolean): Report {
  const where = `${describeSecret(result)}${server ? ` at ${server}` : ''}`
  const [done, planned] = HEADLINES[result.outcome]
  const headline = dryRun ? `${planned} ${where}` : successText(`${done} ${where}`)
  return {
    json: { ...result, server: server ?? null, ca: caJson(ca), dryRun },
    text: [headline, ...result.notices.map((notice) => `  ${notice}`)].join('\n'),
  }
}
