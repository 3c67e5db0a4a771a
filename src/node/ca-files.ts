import type { KnownCa } from '../cluster/ca-rotation.js'
import { CertletError } from '../errors.js'
import { quoted } from '../text.js'
import { type Certificate, matchesKey, toPem } from '../x509/certificate.js'
import { CA_NAME } from '../x509/issue.js'
import type { CaFacts } from './facts.js'
import type { RemoteNode } from './remote-node.js'
import { Secret } from './secret.js'

/** The CAs of this cluster folder. */
export interface OwnCas {
  /** The signing CA first. */
  bundle: readonly [Certificate, ...Certificate[]]
  /** What clients trust besides, after `trust apply --with-cluster-ca`. */
  readonly clusterCas: readonly Certificate[]
  /** Cluster CAs that clients are to stop trusting. */
  readonly withdrawn?: readonly Certificate[]
  /** True also of a CA that the folder had once. */
  everHad(ca: Certificate): boolean
  /** Whether a node with this bundle has seen the end of a rotation that is still under way in this folder. */
  isBehind(onNode: readonly Certificate[]): boolean
  /** Of a CA that has been through `pki rotate`. */
  placeOfKey(ca: Certificate): KnownCa['key'] | undefined
}

export interface CaWish {
  cas: OwnCas
  controlPlane: boolean
  /** The CA key, for a node that is to hold it. */
  key: string | undefined
  /** With no `key`: leave the node the key of a CA that is in the bundle. */
  keepKey?: boolean
}

export const among = (list: readonly Certificate[], ca: Certificate): boolean =>
  list.some(({ fingerprint }) => fingerprint === ca.fingerprint)

/** What the API servers and metrics-server are given. */
export function clientBundle({
  bundle,
  clusterCas,
}: Pick<OwnCas, 'clusterCas'> & { bundle: readonly Certificate[] }): Certificate[] {
  return [...bundle, ...clusterCas.filter((ca) => !among(bundle, ca))]
}

export function foreignCa({ bundle }: CaFacts, cas: OwnCas): Certificate | undefined {
  return bundle.find((ca) => !cas.everHad(ca))
}

export function refuseForeignCa(facts: CaFacts, cas: OwnCas): void {
  if (cas.isBehind(facts.bundle)) {
    const hint = 'Bring this checkout up to date (git pull); it would put the retired CA back.'
    throw new CertletError(
      'folder-behind',
      'the CA rotation that this folder is in has been finished from elsewhere',
      hint,
    )
  }
  const foreign = foreignCa(facts, cas)
  if (!foreign) return
  throw new CertletError(
    'foreign-ca',
    `the node holds a kubelet CA that this folder never had (${quoted(foreign.subject)}, ${foreign.fingerprint.slice(0, 16)}…)`,
    'Use the folder that has that CA, or git pull. If it is lost, pass --replace-ca; clients that trust only that CA will reject this node.',
  )
}

/** The CA of this folder whose key the node holds. Without openssl, the key is taken to be the certificate's beside it. */
export function ownerOfHeldKey(facts: CaFacts, cas: OwnCas): Certificate | undefined {
  if (!facts.hasKey || facts.publicKey === null) return undefined
  const { publicKey } = facts
  const candidates = publicKey ? [...cas.bundle, ...facts.bundle] : facts.bundle.slice(0, 1)
  return candidates.find((ca) => (!publicKey || matchesKey(ca, publicKey)) && cas.everHad(ca))
}

const NOTHING = { aside: '', remove_key: false, bundle: '', ca_key: '', api_bundle_text: '' }

/** Touches nothing else, so it works on a full disk and beside another CA. */
export async function takeCaKeyBack(node: RemoteNode, facts: CaFacts, cas: OwnCas): Promise<void> {
  if (ownerOfHeldKey(facts, cas)) await node.run('sync_ca_files', { ...NOTHING, remove_key: true }, 2)
}

const sameCertificates = (a: readonly Certificate[], b: readonly Certificate[]): boolean => toPem(a) === toPem(b)

/** Which CA signs, and so comes first, is nothing to an API server. */
export function sameTrust(a: readonly Certificate[], b: readonly Certificate[]): boolean {
  const [these, those] = [a, b].map((list) => list.map(({ fingerprint }) => fingerprint).sort())
  return String(these) === String(those)
}

/** What it takes to bring a node's CA files to what they should be. */
export class CaFiles {
  readonly plan: string[] = []
  readonly warnings: string[] = []
  readonly #parameters = { ...NOTHING }

  constructor(facts: CaFacts, { cas, controlPlane, key, keepKey = false }: CaWish) {
    const held = ownerOfHeldKey(facts, cas)
    const inPlace = key !== undefined && held !== undefined && held.fingerprint === cas.bundle[0].fingerprint
    const stays = keepKey && cas.bundle.some(({ fingerprint }) => fingerprint === held?.fingerprint)
    const place = held && cas.placeOfKey(held)
    // A key of unknown origin, or of an earlier CA, may be the only copy, unless a rotation has seen another.
    const mayBeLast = place === 'lost' || (place === undefined && key !== undefined)
    const aside = (facts.hasKey && !inPlace && !stays && mayBeLast) || foreignCa(facts, cas) !== undefined
    if (aside) {
      this.#parameters.aside = `replaced-${Math.floor(Date.now() / 1000)}`
      this.plan.push(`keep the other CA aside, as kubelet-ca.*.${this.#parameters.aside}`)
    }
    if (aside || !sameCertificates(facts.bundle, cas.bundle)) {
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
    // Other nodes may still serve certificates of a CA that the API server trusts already.
    const apiBundle = controlPlane ? clientBundle(cas) : []
    apiBundle.push(...facts.apiBundle.filter((ca) => !cas.everHad(ca) && !among(apiBundle, ca)))
    const earlier = apiBundle.find((ca) => !cas.everHad(ca) && ca.subject.includes(CA_NAME))
    if (controlPlane && earlier) {
      this.warnings.push(
        `its API server's kubelet-ca.crt also trusts ${quoted(earlier.subject)} (${earlier.fingerprint.slice(0, 16)}…). ` +
          "Once every node is ok, overwrite that file with the kubelet's kubelet-ca.crt and restart the API server",
      )
    }
    if (controlPlane && !sameTrust(facts.apiBundle, apiBundle)) {
      this.#parameters.api_bundle_text = toPem(apiBundle)
      this.plan.push("install the CA certificate in the API server's folder")
    }
  }

  async apply(node: RemoteNode): Promise<void> {
    if (this.plan.length === 0) return
    if (this.#parameters.ca_key) {
      node.requirePrivateInput('the CA key', 'Set caKeyOnControlPlanes: false in certlet.yaml, or use SSH.')
    }
    await node.run(
      'sync_ca_files',
      { ...this.#parameters, ca_key: new Secret(this.#parameters.ca_key, 'the CA key') },
      2,
    )
  }
}
