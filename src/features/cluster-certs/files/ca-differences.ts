// How a copy of a CA differs before and after an edit.
import { sharesCa } from '../../../lib/x509/ca-identity.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import type { CaEdit, CopyEdit } from '../model.js'
import { editsOfKind } from './with-ca-edits.js'

const without = (all: readonly Certificate[], others: readonly Certificate[]): Certificate[] =>
  all.filter(({ fingerprint }) => !others.some((other) => other.fingerprint === fingerprint))

export const addedBy = ({ copy, certificates }: CopyEdit): Certificate[] => without(certificates, copy.certificates)

export const removedBy = ({ copy, certificates }: CopyEdit): Certificate[] => without(copy.certificates, certificates)

/** When each copy would stop working without its edit. A CA that is there twice lasts until its later end. */
export function replacedEnds(edits: readonly CaEdit[]): Date[] {
  return editsOfKind(edits, 'copy').flatMap((edit) => {
    const replaced = edit.copy.certificates.filter((ca) => sharesCa([ca], removedBy(edit)))
    if (replaced.length === 0 || addedBy(edit).length === 0) return []
    return new Date(Math.max(...replaced.map(({ notAfter }) => notAfter.getTime())))
  })
}

/** An expired leftover that no process reads, such as an old bootstrap-kubelet.conf, says nothing of the node. */
export const replacedEndsInUse = (edits: readonly CaEdit[]): Date[] =>
  replacedEnds(editsOfKind(edits, 'copy').filter(({ copy }) => copy.readBy.length > 0))

export const earliest = (dates: readonly Date[]): Date | undefined =>
  dates.length > 0 ? new Date(Math.min(...dates.map(Number))) : undefined
