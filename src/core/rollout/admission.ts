// When a further node may change, and how long a rollout takes under those rules.

export interface Limits {
  /** How many nodes may hold a slot. */
  window: number
  /** How many nodes may be active, with or without a slot. By default the window. */
  maxActive?: number
  /** Whether the first node, and the first that restarts, go alone. */
  canary: boolean
}

export interface Counts {
  /** Nodes that were given a slot and have not finished. Each may have restarted, and may still crash. */
  active: number
  /** The active nodes that still hold their slot. */
  holding: number
  /** The active nodes that have restarted, or are expected to. */
  restarting: number
  /** Nodes that restarted, and stayed up to the end of their watch. */
  passed: number
  /** Whether any node has taken the change, with or without a restart. */
  anyProven: boolean
  anyFailed: boolean
}

/** The first restarted node is watched in full before another restarts. */
export function mayRestart({ passed, restarting }: Counts, { canary }: Limits): boolean {
  return !canary || passed > 0 || restarting === 0
}

export function mayEnter(counts: Counts, limits: Limits): boolean {
  if (limits.canary && !counts.anyProven) return counts.active === 0
  // After a failure, the nodes that passed say little about the others.
  const trusted = counts.anyFailed ? 0 : counts.passed
  return mayRestart(counts, limits) && counts.holding < limits.window && counts.active < activeLimit(trusted, limits)
}

/** If every restart from now on ends in a crash, no more nodes than this crash together. */
function activeLimit(passed: number, { window, maxActive = window }: Limits): number {
  return Math.min(passed + window, maxActive)
}

export interface Forecast {
  /** How many nodes are still to restart, or to end their watch. */
  nodes: number
  passed: number
  /** How long one node takes, with its watch. */
  nodeMs: number
  /** The share of nodes, from 0 to 1, that hold their slot through the watch. */
  holdingShare: number
}

export function estimateMs({ nodes, passed, nodeMs, holdingShare }: Forecast, limits: Limits): number {
  let rounds = 0
  for (let done = 0; done < nodes; rounds++) {
    const isFirst = limits.canary && passed + done === 0
    done += isFirst ? 1 : Math.min(activeLimit(passed + done, limits), Math.floor(limits.window / holdingShare))
  }
  return rounds * nodeMs
}
