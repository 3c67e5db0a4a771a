import type { Change } from '../../../core/node/apply-change.js'
import type { ServedCertificate } from '../../../core/node/probe.js'

type KubeletChange = Change<ServedCertificate>

/** A new pair and a new mode as one transaction with one restart, which is the mode's. The pair must ask for none. */
export function pairAndMode(pair: KubeletChange, mode: KubeletChange): KubeletChange {
  const [first, second] = [pair.transaction, mode.transaction]
  return {
    node: mode.node,
    plan: mode.plan,
    mark: pair.mark,
    wasDown: mode.wasDown,
    transaction: {
      ...second,
      shell: { ...second.shell, uses: [...(first.shell.uses ?? []), ...(second.shell.uses ?? [])] },
      parameters: { ...first.parameters, ...second.parameters },
      expect: [...(first.expect ?? []), ...(second.expect ?? [])],
      files: [...first.files, ...second.files],
    },
    beforeApply: async () => mode.beforeApply?.(),
    async prove(report) {
      const served = await mode.prove(report)
      return mode.mark === 'files' ? pair.prove(report) : served
    },
    proveReverted: (report) => mode.proveReverted(report),
    explain: (failure) => mode.explain?.(failure),
    stuck: (file) => (file.backup ? mode : pair).stuck(file),
  }
}
