// `command` is the one that rotates, such as "certlet pki rotate".
import { InputError } from '../../lib/errors.js'
import type { RotationStage, RotationState } from './stages.js'

/** What each stage means, and the flag that continues from it. */
const STAGES: Record<RotationStage, [detail: string, flag: string]> = {
  publishing: ['the bundle of both CAs is being distributed, and the old CA still signs', ''],
  waiting: ['the bundle is distributed, and the old CA signs until every client has it', ' --clients-ready'],
  reissuing: ['the new CA signs, and not every node has a certificate from it', ''],
  overlap: [
    'every node that certlet renews has a certificate from the new CA, and the old one is still trusted',
    ' --finish',
  ],
  retiring: ['the old CA is being removed from nodes and clients', ' --finish'],
  republishing: ['aborting: the old CA is being restored to nodes and clients', ' --abort'],
  reverting: ['aborting: the old CA signs again, and some nodes may be on the new one', ' --abort'],
  withdrawing: ['aborting: the new CA is being removed from nodes and clients', ' --abort'],
}

export function describeStage({ stage }: RotationState, command: string): { detail: string; next: string } {
  const [detail, flag] = STAGES[stage]
  return { detail, next: command + flag }
}

export function noRotation(command: string, wanted?: 'finished' | 'aborted'): InputError {
  const hint = wanted === 'aborted' ? 'To undo a finished one, rotate again.' : `Begin one with: ${command}`
  return new InputError('no-rotation', 'no CA rotation is under way', hint)
}
