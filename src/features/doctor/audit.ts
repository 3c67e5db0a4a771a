import { asCertletError } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { type FindingCode, type Problem, problemFor, TRUST_APPLY } from './findings.js'
/** One of the nodes, files or requests that a finding or note is about. */
export interface Subject {
  name: string
  detail: string | null
}

export type Finding = Problem & { subjects: Subject[] }

/** A result that is no finding. Only an `unchecked` one changes the exit status. */
export interface Note {
  check: string
  status: 'ok' | 'absent' | 'unchecked' | 'advice'
  message: string
  subjects: Subject[]
}

/** Findings about the inventory and the signer, on which the fixes for kubelets depend. */
const FIX_FIRST = /^(node-not|csr|signer|rival|mode)-/

/** The audit of one cluster. Results with the same cause and fix are merged into one with many subjects. */
export class Audit {
  readonly #findings = new Map<string, Finding>()
  readonly #notes = new Map<string, Note>()

  constructor(readonly client: KubeClient) {}

  /** In the order in which to fix them: `trust apply` refuses while a kubelet would fail. */
  get findings(): Finding[] {
    const rank = ({ code, fix }: Finding): number => (FIX_FIRST.test(code) ? -1 : Number(fix.startsWith(TRUST_APPLY)))
    return [...this.#findings.values()].sort((a, b) => rank(a) - rank(b))
  }

  get notes(): Note[] {
    return [...this.#notes.values()]
  }

  report(what: FindingCode | Problem, name?: string, detail?: string): void {
    const problem = typeof what === 'string' ? problemFor(what) : what
    const key = `${problem.code} ${problem.fix}`
    if (!this.#findings.has(key)) this.#findings.set(key, { ...problem, subjects: [] })
    if (name !== undefined) this.#findings.get(key)?.subjects.push({ name, detail: detail ?? null })
  }

  note(check: string, status: Note['status'], message: string, name?: string, detail?: string): void {
    const key = `${check} ${status} ${message}`
    if (!this.#notes.has(key)) this.#notes.set(key, { check, status, message, subjects: [] })
    if (name !== undefined) this.#notes.get(key)?.subjects.push({ name, detail: detail ?? null })
  }

  /** Undefined, with a note of why, if `work` fails: one refused request must not end the audit. */
  attempt<T>(check: string, what: string, work: Promise<T>): Promise<T | undefined> {
    return work.catch((error: unknown) => {
      const { code, message } = asCertletError(error)
      // The API server's own explanation of a 403 is long, and says the same each time.
      const why = code === 'api-forbidden' ? message.replace(/^cannot (.*?) at http.*/s, 'forbidden to $1') : message
      this.note(check, 'unchecked', `${what} could not be checked: ${why}`)
      return undefined
    })
  }
}
