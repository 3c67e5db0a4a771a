import { CertletError } from '../../lib/errors.js'
import { quoted } from '../../lib/text.js'
import { type Certificate, type Chain, matchesKey, toPem } from '../../lib/x509/certificate.js'
import { CA_NAME } from '../../lib/x509/issue.js'
import type { KnownCa } from '../folder/ca-rotation.js'
import { folderBehind } from '../folder/folder-behind.js'
import type { CaFacts } from './facts.js'
import type { RemoteNode } from './remote-node.js'
import { Secret } from './secret.js'

type HeldCas = Pick<CaFacts, 'bundle' | 'history'>

/** The CAs of this cluster folder. */
export interface OwnCas {
  /** The signing CA first. */
  bundle: Chain
  /** What clients trust besides, after `trust apply --with-cluster-ca`. */
  readonly clusterCas: readonly Certificate[]
  /** Other CAs that clients are to trust, because kubelets still serve their certificates. */
  readonly stillNeeded?: readonly Certificate[]
  /** Other CAs that clients are to stop trusting. */
  readonly withdrawn?: readonly Certificate[]
  /** A stolen CA is being replaced, so no earlier one is kept for a kubelet's sake. */
  readonly compromised?: boolean
  /** True also of a CA that the folder had once. */
  everHad(ca: Certificate): boolean
  /** Whether a node has seen a later state of the CAs than this checkout has. */
  isBehind(onNode: HeldCas): boolean
  /** The node's `history` once it has this bundle. */
  historyAfter?(onNode: HeldCas): string
  /** What `pki rotate` recorded about a CA's key. */
  keyStatusOf(ca: Certificate): KnownCa['key'] | undefined
}

export interface DesiredCaFiles {
  cas: OwnCas
  controlPlane: boolean
  /** The CA key, for a node that is to hold it. */
  key: string | undefined
  /** With no `key`: leave the node the key of a CA that is in the bundle. */
  keepKey?: boolean
}

export const includesCa = (list: readonly Certificate[], ca: Certificate): boolean =>
  list.some(({ fingerprint }) => fingerprint === ca.fingerprint)

/** What the API servers and metrics-server are given. */
export function clientBundle(cas: Pick<OwnCas, 'bundle' | 'clusterCas' | 'stillNeeded'>): Certificate[] {
  const { bundle, clusterCas, stillNeeded = [] } = cas
  return [...new Map([...bundle, ...clusterCas, ...stillNeeded].map((ca) => [ca.fingerprint, ca])).values()]
}

const hasOwnName = ({ subject }: Certificate): boolean => subject.replace(/@\d+$/, '') === `CN=${CA_NAME}`

/** Whether a CA of another folder is an earlier kubelet CA: `--replace-ca` set it aside, or it has certlet's name. */
export const isReplaced = (ca: Certificate, setAside: readonly Certificate[]): boolean =>
  includesCa(setAside, ca) || hasOwnName(ca)

/** Its API server verifies kubelets with certlet's file, and that holds no CA. */
export const lacksBundle = (facts: CaFacts): boolean => facts.apiServerVerifies && facts.apiBundle.length === 0

export function foreignCa({ bundle }: HeldCas, cas: OwnCas): Certificate | undefined {
  return bundle.find((ca) => !cas.everHad(ca))
}

export function refuseBehind(facts: HeldCas, cas: OwnCas): void {
  if (!cas.isBehind(facts)) return
  throw folderBehind(
    'the CA has been changed from a newer checkout, and this one would undo that',
    'If the newer one is lost: certlet certs rotate --replace-ca',
  )
}

export function refuseForeignCa(facts: HeldCas, cas: OwnCas): void {
  refuseBehind(facts, cas)
  const foreign = foreignCa(facts, cas)
  if (!foreign) return
  throw new CertletError(
    'foreign-ca',
    `the node holds a kubelet CA that this folder never had (${quoted(foreign.subject)}, ${foreign.fingerprint.slice(0, 16)}…)`,
    'Use the folder that has that CA, or git pull. If it is lost, pass --replace-ca, first to certlet trust apply if clients verify kubelets.',
  )
}

/** The CA of this folder whose key the node holds. Without openssl, the key is taken to be the certificate's beside it. */
export function ownerOfHeldKey(facts: CaFacts, cas: OwnCas): Certificate | undefined {
  if (!facts.hasKey || facts.publicKey === null) return undefined
  const { publicKey } = facts
  const candidates = publicKey ? [...cas.bundle, ...facts.bundle] : facts.bundle.slice(0, 1)
  return candidates.find((ca) => (!publicKey || matchesKey(ca, publicKey)) && cas.everHad(ca))
}

/** Compares without regard to order: an API server does not care which CA signs. */
export function sameTrust(a: readonly Certificate[], b: readonly Certificate[]): boolean {
  const [these, those] = [a, b].map((list) => list.map(({ fingerprint }) => fingerprint).sort())
  return String(these) === String(those)
}

/** What it takes to bring a node's CA files to what they should be. */
export class CaFiles {
  readonly plan: string[] = []
  readonly warnings: string[] = []
  readonly #parameters = { aside: '', remove_key: false, bundle: '', ca_key: '', api_bundle_text: '', ca_history: '' }

  constructor(facts: CaFacts, { cas, controlPlane, key, keepKey = false }: DesiredCaFiles) {
    const held = ownerOfHeldKey(facts, cas)
    const inPlace = key !== undefined && held !== undefined && held.fingerprint === cas.bundle[0].fingerprint
    const stays = keepKey && cas.bundle.some(({ fingerprint }) => fingerprint === held?.fingerprint)
    const keyStatus = held && cas.keyStatusOf(held)
    // A key of unknown origin, or of an earlier CA, may be the only copy, unless a rotation has seen another.
    const mayBeOnlyCopy = keyStatus === 'lost' || (keyStatus === undefined && key !== undefined)
    const aside = (facts.hasKey && !inPlace && !stays && mayBeOnlyCopy) || foreignCa(facts, cas) !== undefined
    if (aside) {
      this.#parameters.aside = `replaced-${Math.floor(Date.now() / 1000)}`
      this.plan.push(`keep the other CA aside, as kubelet-ca.*.${this.#parameters.aside}`)
    }
    if (aside || toPem(facts.bundle) !== toPem(cas.bundle)) {
      this.#parameters.bundle = toPem(cas.bundle)
      this.plan.push('install the CA certificate')
    }
    if (key !== undefined && (aside || !inPlace)) {
      this.#parameters.ca_key = key
      this.plan.push('install the CA key')
    } else if (key === undefined && held && !aside && !stays) {
      this.#parameters.remove_key = true
      this.plan.push('take the CA key back')
      this.warnings.push('it holds the CA key, which is taken back; if it should have it, see --role')
    }
    if (controlPlane) this.#planApiBundle(facts, cas)
    const history = cas.historyAfter?.(facts) ?? facts.history
    if (history !== facts.history) {
      this.#parameters.ca_history = `${history}\n`
      if (this.plan.length === 0) this.plan.push('note the stage of the CA rotation')
    }
  }

  #planApiBundle(facts: CaFacts, cas: OwnCas): void {
    // The cluster's CA is for trust apply to add, since a newer checkout may have withdrawn it.
    const apiBundle = facts.apiBundle.length === 0 ? clientBundle(cas) : [...cas.bundle]
    const others = facts.apiBundle.filter((ca) => !cas.everHad(ca))
    const isSetAside = (ca: Certificate): boolean => includesCa(facts.replaced, ca) || includesCa(facts.bundle, ca)
    // A CA is dropped for its name alone only after a theft, since nothing here shows whether a kubelet needs it.
    const replaced = others.filter((ca) => isSetAside(ca) || (cas.compromised && hasOwnName(ca)))
    // Other nodes may still serve certificates of a CA that the API server trusts already.
    const [kept] = facts.apiServerVerifies && !cas.compromised ? replaced : []
    apiBundle.push(...others.filter((ca) => kept || !includesCa(replaced, ca)))
    if (kept) {
      this.warnings.push(
        `its API server also trusts ${quoted(kept.subject)} (${kept.fingerprint.slice(0, 16)}…). ` +
          'Once no kubelet needs that CA, certlet trust apply drops it',
      )
    }
    if (sameTrust(facts.apiBundle, apiBundle)) return
    this.#parameters.api_bundle_text = toPem(apiBundle)
    this.plan.push("install the CA certificate in the API server's folder")
    if (lacksBundle(facts))
      this.warnings.push('if its API server is running, it rejects every kubelet until certlet trust apply restarts it')
  }

  /** Refuses a node to which the CA key cannot be sent safely. */
  requirePrivateInput(node: RemoteNode): void {
    if (!this.#parameters.ca_key) return
    node.requirePrivateInput('the CA key', 'Set caKeyOnControlPlanes: false in certlet.yaml, or use SSH.')
  }

  async apply(node: RemoteNode): Promise<void> {
    if (this.plan.length === 0) return
    this.requirePrivateInput(node)
    await node.run(
      { entry: 'sync_ca_files', uses: ['ca-files'] },
      { ...this.#parameters, ca_key: new Secret(this.#parameters.ca_key, 'the CA key') },
      2,
    )
  }
}
