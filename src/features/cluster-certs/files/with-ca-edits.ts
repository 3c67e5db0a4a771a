// A node as it will be once its CA files are edited.
import { isSameCa, sharesCa } from '../../../lib/x509/ca-identity.js'
import type { CaEdit, CaFile, Component, NodePki } from '../model.js'

export const editsOfKind = <Kind extends CaEdit['kind']>(edits: readonly CaEdit[], kind: Kind) =>
  edits.filter((edit): edit is Extract<CaEdit, { kind: Kind }> => edit.kind === kind)

export function withCaEdits(pki: NodePki, edits: readonly CaEdit[]): NodePki {
  if (edits.length === 0) return pki
  const [manifest] = editsOfKind(edits, 'manifest')
  return {
    ...pki,
    cas: pki.cas.map((ca) => caAfter(ca, edits)),
    caCopies: pki.caCopies.map((copy) => {
      const edit = editsOfKind(edits, 'copy').find((one) => one.copy === copy)
      return edit ? { ...copy, certificates: edit.certificates } : copy
    }),
    caKeys: pki.caKeys.map((key) => {
      const edit = editsOfKind(edits, 'key').find(({ path }) => path === key.path)
      return edit ? { ...key, publicKey: edit.signer.publicKey } : key
    }),
    components: pki.components.map((component) => withFlags(component, manifest?.flags ?? new Map())),
    csrSigning: manifest
      ? { manifest: { path: manifest.path, text: manifest.after }, signers: manifest.signers }
      : pki.csrSigning,
  }
}

function caAfter(ca: CaFile, edits: readonly CaEdit[]): CaFile {
  const edit = editsOfKind(edits, 'copy').find(({ copy }) => [copy.path, ...(copy.aliases ?? [])].includes(ca.path))
  const keyEdit = editsOfKind(edits, 'key').find(({ name }) => name === ca.name)
  // A CaFile also lists what further files hold for the same purpose.
  const others = ca.certificates.filter(
    (one) => !sharesCa([one], [...(edit?.copy.certificates ?? []), ...(edit?.certificates ?? [])]),
  )
  const all = [...(edit?.certificates ?? []), ...others]
  const keyHolder = keyEdit?.signer ?? (ca.key?.matches ? ca.certificates[0] : undefined)
  const first = all.find((one) => keyHolder && isSameCa(one, keyHolder)) ?? all[0] ?? ca.certificates[0]
  return { ...ca, certificates: [first, ...all.filter((one) => one !== first)] }
}

function withFlags(component: Component, flags: ReadonlyMap<string, string>): Component {
  if (component.name !== 'kube-controller-manager') return component
  return { ...component, flags: new Map([...component.flags, ...flags]) }
}
