import { asCertletError } from '../../lib/errors.js'

/** One of the nodes, files or requests that a finding or note is about. */
export interface Subject {
  name: string
  detail: string | null
}

export interface Problem {
  code: string
  message: string
  fix: string
}

export type Finding = Problem & { subjects: Subject[] }

/** A result that is no finding. Only an `unchecked` one changes the exit status. */
export interface Note {
  check: string
  status: 'ok' | 'absent' | 'unchecked' | 'advice'
  message: string
  subjects: Subject[]
}

export const TRUST_APPLY = 'certlet trust apply'
/** Findings about the inventory and the signer, on which the fixes for kubelets depend. */
const FIX_FIRST = /^(node-not|csr|signer|rival|mode)-/

/** Collects the checks' results. Those with the same cause and fix are merged into one with many subjects. */
export class Audit {
  readonly #findings = new Map<string, Finding>()
  readonly #notes = new Map<string, Note>()

  /** In the order in which to fix them: `trust apply` refuses while a kubelet would fail. */
  get findings(): Finding[] {
    const rank = ({ code, fix }: Finding): number => (FIX_FIRST.test(code) ? -1 : Number(fix.startsWith(TRUST_APPLY)))
    return [...this.#findings.values()].sort((a, b) => rank(a) - rank(b))
  }

  get notes(): Note[] {
    return [...this.#notes.values()]
  }

  report(problem: Problem, name?: string, detail?: string): void {
    addSubject(this.#findings, `${problem.code} ${problem.fix}`, { ...problem, subjects: [] }, name, detail)
  }

  note(check: string, status: Note['status'], message: string, name?: string, detail?: string): void {
    addSubject(this.#notes, `${check} ${status} ${message}`, { check, status, message, subjects: [] }, name, detail)
  }

  /** Undefined, with a note of why, if `read` fails: one refused request must not end the audit. */
  async attempt<T>(check: string, what: string, read: () => Promise<T>): Promise<{ value: T } | undefined> {
    try {
      return { value: await read() }
    } catch (error) {
      const { code, message } = asCertletError(error)
      // The API server's own explanation of a 403 is long, and says the same each time.
      const why = code === 'api-forbidden' ? message.replace(/^cannot (.*?) at http.*/s, 'forbidden to $1') : message
      this.note(check, 'unchecked', `${what} could not be checked: ${why}`)
      return undefined
    }
  }
}

function addSubject<T extends { subjects: Subject[] }>(
  all: Map<string, T>,
  key: string,
  fresh: T,
  name: string | undefined,
  detail: string | undefined,
): void {
  const entry = all.get(key) ?? fresh
  all.set(key, entry)
  if (name !== undefined) entry.subjects.push({ name, detail: detail ?? null })
}
