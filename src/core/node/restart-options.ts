import type { Facts } from './facts.js'
import { halfDoneUpgrade } from './guards.js'
import { mustRun } from './last-restart.js'

export interface RestartOptions {
  restart: boolean
  /** Restart even in a half-done upgrade, and replace what another checkout issued. */
  force: boolean
}

export interface RenewOptions extends RestartOptions {
  caKeyFile: string | undefined
  replaceCa: boolean
}

/** What prevents a restart that the operator asked for. */
export function restartObstacle(facts: Facts, { restart, force }: RestartOptions): string | undefined {
  return restart && !force ? halfDoneUpgrade(facts) : undefined
}

export function whyNoRestart(facts: Facts, options: RestartOptions): string | undefined {
  if (!mustRun(facts)) return 'the kubelet is not running, and will serve it when it starts'
  if (!options.restart) return 'the kubelet will serve it after its next restart'
  const obstacle = restartObstacle(facts, options)
  return obstacle && `not restarted: ${obstacle}. --force restarts it`
}
