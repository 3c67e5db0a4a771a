import { checkClock } from '../../../core/node/guards.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { formatDuration } from '../../../lib/duration.js'
import { asCertletError, CertletError, tryOr } from '../../../lib/errors.js'
import { memoize } from '../../../lib/memoize.js'
import { day, printable, quoted } from '../../../lib/text.js'
import { isSameCa } from '../../../lib/x509/ca-identity.js'
import { type Certificate, certificateFromDer } from '../../../lib/x509/certificate.js'
import type { CertificateContents } from '../../../lib/x509/contents.js'
import { backdating, draftLeaf } from '../../../lib/x509/issue.js'
import { describeKey } from '../../../lib/x509/keys.js'
import { canSign, type Unsigned } from '../../../lib/x509/signature.js'
import { keptKeyPath, keptNameOf } from '../ca/record.js'
import { clusterCasOf } from '../lookup.js'
import type { CaFile, NodePki } from '../model.js'
import { SigningQueue } from './signing-queue.js'

export interface ControlPlane {
  node: RemoteNode
  pki: NodePki
}

export interface KeyHolder {
  node: RemoteNode
  keyPath: string
}

/** Signs with kubeadm's CA keys, on the control planes that hold them. */
export class ControlPlaneAuthority {
  readonly #queueOf = memoize((node: RemoteNode) => new SigningQueue(node))
  /** Asked last from then on: one that hangs would cost every worker a timeout. */
  readonly #failed = new Set<RemoteNode>()

  /** `members` is read at each use, so it may grow. */
  constructor(private readonly members: readonly ControlPlane[]) {}

  /** The CAs whose client certificates the API servers accept. The first one signs. */
  get clusterCas(): Certificate[] {
    return clusterCasOf(this.members)
  }

  /** Undefined if some control plane can sign with this CA. */
  whyCannotSign(ca: Certificate, now = new Date()): CertletError | undefined {
    if (ca.notAfter > now) return this.whyKeyIsUnusable(ca)
    const cause = `the CA ${quoted(ca.subject)} expired on ${day(ca.notAfter)}`
    return new CertletError('ca-expired', cause, 'Extend it first: certlet cluster ca extend')
  }

  /** The same, whatever the CA's dates. */
  whyKeyIsUnusable(ca: Certificate): CertletError | undefined {
    const name = `the CA ${quoted(ca.subject)}`
    if (!canSign(ca.publicKey) || ca.publicKey.asymmetricKeyType === 'ed25519') {
      const hint = 'Replace the CA with one whose key is ECDSA, or RSA of at least 2048 bits.'
      return new CertletError('unusable-ca', `${name} has a key of type ${describeKey(ca.publicKey)}`, hint)
    }
    if (this.#holdersOf(ca).length > 0) return undefined
    const withKey = this.#signingFilesOf(ca).find(({ file }) => file.key)
    if (withKey) return withKey.pki.facts.hasOpenssl ? keyMismatch(withKey.file, withKey.node) : noOpenssl(withKey.node)
    return new CertletError(
      'external-ca',
      `no control plane that was reached has the key of ${name}`,
      'If the CA is external, have it sign the requests that kubeadm certs generate-csr writes. ' +
        'If another control plane has the key, add it with --control-plane.',
    )
  }

  /** Every control plane checks a new certificate's dates, and this machine's clock sets them. */
  refuseWrongClocks(lifetimeMs: number): void {
    for (const { node, pki } of this.members) {
      try {
        checkClock(pki.facts, 'control-plane', backdating(lifetimeMs))
        refuseClockAhead(pki, lifetimeMs)
      } catch (error) {
        const { code, message, hint } = asCertletError(error)
        throw new CertletError(code, `on ${node.spec.name}, ${message}`, hint)
      }
    }
  }

  /** Signs on `onlyOn`, or else on the first control plane that can. The certificate never outlives its CA. */
  async issue(
    ca: Certificate,
    contents: CertificateContents,
    lifetimeMs: number,
    onlyOn?: KeyHolder,
  ): Promise<Certificate> {
    const refusal = this.whyCannotSign(ca)
    if (refusal) throw refusal
    this.refuseWrongClocks(lifetimeMs)
    return this.sign(ca, draftLeaf(ca, contents, lifetimeMs), onlyOn)
  }

  /** Signs any draft. The caller has asked `whyKeyIsUnusable`. */
  async sign(ca: Certificate, draft: Unsigned, onlyOn?: KeyHolder): Promise<Certificate> {
    let failure: unknown
    for (const holder of onlyOn ? [onlyOn] : this.#holdersOf(ca)) {
      try {
        return await this.signOn(holder, draft, ca)
      } catch (error) {
        this.#failed.add(holder.node)
        failure ??= error
      }
    }
    throw failure
  }

  /** Also for a new key, which has no certificate yet. */
  async signOn(
    { node, keyPath }: KeyHolder,
    draft: Unsigned,
    ca: Pick<Certificate, 'publicKey' | 'subject'>,
  ): Promise<Certificate> {
    const { signature, stderr } = await this.#queueOf(node).sign(draft, keyPath)
    const certificate = tryOr(undefined, () => certificateFromDer(draft.withSignature(signature)))
    if (certificate?.isSignedBy(ca)) return certificate
    throw new CertletError(
      'signing-failed',
      `${printable(keyPath)} on ${node.spec.name} gave no valid signature of the CA ${quoted(ca.subject)}${stderr}`,
      `Check that file there with: openssl pkey -check -noout -in ${printable(keyPath)}`,
    )
  }

  #holdersOf(ca: Certificate): KeyHolder[] {
    const hasFailed = ({ node }: KeyHolder) => Number(this.#failed.has(node))
    const holders = this.members.flatMap((member) => keyHolder(member, ca) ?? [])
    return holders.sort((one, other) => hasFailed(one) - hasFailed(other))
  }

  #signingFilesOf(ca: Certificate) {
    return this.members.flatMap(({ node, pki }) =>
      pki.cas.filter(({ certificates: [first] }) => isSameCa(first, ca)).map((file) => ({ node, pki, file })),
    )
  }
}

/** Undefined unless this control plane says that it can sign with the CA. */
export function keyHolder({ node, pki }: ControlPlane, ca: Certificate): KeyHolder | undefined {
  if (!pki.facts.hasOpenssl) return undefined
  if (pki.keptKeys.length > 0 && pki.keptKeys.includes(keptNameOf(ca))) return { node, keyPath: keptKeyPath(pki, ca) }
  const key = pki.cas.find(({ key, certificates: [first] }) => key?.matches && isSameCa(first, ca))?.key
  return key && { node, keyPath: key.path }
}

/** A clock that is a little ahead only ends a certificate a little early, so a tenth of its life is allowed. */
export function refuseClockAhead({ facts: { clockSkewMs } }: NodePki, lifetimeMs: number): void {
  if (clockSkewMs < lifetimeMs / 10) return
  throw new CertletError(
    'clock-ahead',
    `the node's clock is ${formatDuration(clockSkewMs)} ahead of this machine's, so a new certificate would expire early there`,
    'Set the clock that is wrong (timedatectl set-ntp true), then run this again.',
  )
}

const onNode = (node: RemoteNode | undefined): string => (node ? ` on ${node.spec.name}` : '')

export function keyMismatch({ path, key }: CaFile, node?: RemoteNode): CertletError {
  return new CertletError(
    'ca-key-mismatch',
    `${printable(key?.path ?? '')}${onNode(node)} is not the key of the CA in ${printable(path)}`,
    'Restore that key, unencrypted, from a backup or from another control plane. Then run this again.',
  )
}

export function noOpenssl(node?: RemoteNode): CertletError {
  const message = `openssl is missing${onNode(node)}, and keys are made and used only on their own node`
  return new CertletError('no-openssl', message, 'Install openssl there, then run this again.')
}
