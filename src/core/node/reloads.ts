import type { Facts } from './facts.js'

type Versioned = { kubelet: Pick<Facts['kubelet'], 'version'> }

/** The node needs openssl to see a reload. After a restart that failed or was not watched, the next one must be watched. */
export function canTryReload({ listener, hasOpenssl, lastRestart }: Facts): boolean {
  return listener !== undefined && hasOpenssl && !lastRestart.unsettled && !lastRestart.undone
}

/** Which kubelet versions reload their pair, as one command has seen it. The first node of a version decides. */
export class KnownReloads {
  /** Kubelets that tell no version count as one. */
  readonly #byVersion = new Map<string | undefined, boolean>()

  /** Undefined until a node of this version has been tried. */
  of({ kubelet }: Versioned): boolean | undefined {
    return this.#byVersion.get(kubelet.version)
  }

  learn(facts: Versioned, reloaded: boolean): void {
    this.#byVersion.set(facts.kubelet.version, this.of(facts) ?? reloaded)
  }
}
