// Decides which files the controller manager signs CSRs with. It exits at its start if one holds two certificates.
import { CertletError } from '../../../lib/errors.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { keptCertificatePath, keptKeyPath } from '../ca/record.js'
import { type CaTarget, concerns, targetFor } from '../ca/targets.js'
import type { CsrSigner, ManifestEdit, NodePki } from '../model.js'
import { isKeptFile, SigningManifest } from './signing-flags.js'

/** Those that the manifest points at another file than the targets ask for. A signer with a CA of its own is left alone. */
export function wrongCsrSigners(pki: NodePki, targets: readonly CaTarget[]): CsrSigner[] {
  const target = targetFor(targets, 'ca')
  if (!target) return []
  const wanted = target.csrSigner && keptCertificatePath(pki, target.csrSigner)
  return (pki.csrSigning?.signers ?? []).filter(({ certificatePath, certificates }) => {
    if (isKeptFile(certificatePath)) return certificatePath !== wanted
    return wanted !== undefined && certificates.some((ca) => concerns(target, ca))
  })
}

export function manifestEditsFor(pki: NodePki, targets: readonly CaTarget[]): ManifestEdit[] {
  const wrong = wrongCsrSigners(pki, targets)
  if (wrong.length === 0) return []
  if (!pki.csrSigning?.manifest) throw notStaticPod()
  const { path, text } = pki.csrSigning.manifest
  const target = targetFor(targets, 'ca')
  const files = wrong.flatMap(({ flagPrefix }) => filesByFlag(pki, flagPrefix, target?.csrSigner))
  const after = files.reduce((manifest, [flag, file]) => manifest.withFile(flag, file), new SigningManifest(path, text))
  const signers = pki.csrSigning.signers.map((signer) => {
    if (!target || !wrong.includes(signer)) return signer
    const certificatePath = after.hostPathOf(after.flagOf(`${signer.flagPrefix}-cert-file`) ?? '')
    return { ...signer, certificatePath, certificates: [target.csrSigner ?? target.signer] }
  })
  const flags = new Map(files.map(([flag]) => [flag, after.flagOf(flag) ?? '']))
  return [
    { kind: 'manifest', name: 'ca', path, before: text, after: after.text, flags, keptCa: target?.csrSigner, signers },
  ]
}

function filesByFlag(pki: NodePki, prefix: string, ca: Certificate | undefined): [string, string | undefined][] {
  return [
    [`${prefix}-cert-file`, ca && keptCertificatePath(pki, ca)],
    [`${prefix}-key-file`, ca && keptKeyPath(pki, ca)],
  ]
}

function notStaticPod(): CertletError {
  return new CertletError(
    'unusual-manifest',
    'the controller manager is not a static pod, so certlet cannot change the files that it signs with',
    'Run it from a manifest, as kubeadm does: kubeadm init phase control-plane controller-manager',
  )
}
