import { asCertletError } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { KUBE_SYSTEM } from '../../lib/kube/object.js'
import { REMOVE_SECRETS } from '../nodes/index.js'
import { BUNDLE_CONFIGMAP, CA_FLAG } from '../trust/index.js'

export const TRUST_APPLY = 'certlet trust apply'
/** The check whose note says that the API could not be used at all. */
export const API_CHECK = 'api'
export const START_SIGNER = 'start it: certlet serve signer, or the Deployment of certlet manifests'
export const PUBLISHED = `the ConfigMap ${KUBE_SYSTEM}/${BUNDLE_CONFIGMAP}`

/** By code. The findings about a certificate's status are not here: their checks put them together. */
const FINDINGS = {
  'api-server-insecure': ['API servers do not verify kubelets, so exec and logs go to whoever answers'],
  'api-server-rejects-kubelet': ["the API server rejects a kubelet's valid certificate, so it has loaded another CA"],
  'api-server-trusts-replaced-ca': ['API servers still trust a kubelet CA that was replaced'],
  'api-server-lacks-bundle': [
    'API servers have not loaded the bundle, as after a plain kubeadm join, and may reject kubelets',
  ],
  'api-server-proxy': [
    'API servers send their requests for kubelets to a proxy, so logs and metrics fail or pass through it',
    "on each: add the nodes' range (or domain, where names are dialled) to NO_PROXY in " +
      '/etc/kubernetes/manifests/kube-apiserver.yaml, or take its proxy variables out. ' +
      'Do the same in the shell that runs kubeadm upgrade, which copies them',
  ],
  'metrics-server-insecure': ['metrics-server does not verify kubelets'],
  'client-lacks-kubelet-ca': [
    "clients trust only the cluster's CA, so they reject kubelets that the kubelet CA signed",
  ],
  'upgrade-drops-verification': [
    `kubeadm's ClusterConfiguration lacks --${CA_FLAG}, so after an upgrade no API server will verify kubelets`,
  ],
  'control-plane-join-hangs': [
    "kubeadm's ClusterConfiguration names the bundle and does not create it, so a new API server would not start",
  ],
  'bundle-lacks-cluster-ca': [`${PUBLISHED} lacks the cluster's CA, which this folder has clients trust`],
  'bundle-stale': [
    `${PUBLISHED} lacks the CA that this folder signs with`,
    `git pull, in case this checkout is behind; else ${TRUST_APPLY}`,
  ],
  'kubelet-ca-unpublished': [
    'kubelets serve certificates from a kubelet CA that the cluster does not publish',
    `in that CA's cluster folder: ${TRUST_APPLY}`,
  ],
  'kubelet-rejected': [
    'the API server rejects the certificates of kubelets that this machine cannot reach',
    'in the cluster folder: certlet certs status',
  ],

  'csr-pending': [
    'requests for kubelet serving certificates wait for approval',
    'check the names in each with kubectl describe csr NAME, then: kubectl certificate approve NAME',
  ],
  'csr-denied': [
    'requests for kubelet serving certificates were denied',
    "if the names are the node's own, allow them: certlet setup --dry-run names the flag to add; or for a signer of your own, certlet node edit NAME --extra-sans, or its --allow-cidr or --allow-dns-suffix",
  ],
  'rival-approver': [
    "something besides certlet's signer decides serving CSRs, so its policy is bypassed and the cluster's CA may sign",
    'stop the other approver',
  ],
  'signer-absent': ['kubelets have serverTLSBootstrap on, and no signer is running', START_SIGNER],
  'signer-other-ca': [
    'the signer signs with another CA than this folder does',
    "git pull, here and in the signer's folder; for a signer with a Secret: certlet pki push",
  ],
  'mode-differs': [
    'kubelets do not get their certificates as their entries say',
    'certlet node edit NAME --managed-by signer, or --managed-by certlet',
  ],
  'new-nodes-self-sign': [
    "kubeadm's kubelet-config lacks serverTLSBootstrap, so a node that joins or is upgraded signs its own certificate",
    'certlet setup',
  ],

  'ca-rotation-open': ["a rotation of the cluster's CAs has not ended, and automatic renewal is paused until it has"],
  'ca-copy-outdated': ["copies of the cluster's CAs have missed an extension or a rotation"],
  'cross-certificate-missing': [
    'API servers have lost the cross-certificate, as after kubeadm certs renew, while clients still need it',
  ],
  'controller-manager-wrong-ca': [
    'controller managers do not sign with the CA that the rotation requires, as after kubeadm upgrade',
  ],
  'pod-ca-stale': ['pods may hold an earlier CA, and cannot reach the API once that has expired'],

  'renewer-stopped': [
    "the renewer is not running, so kubeadm's certificates will expire",
    'see why with kubectl -n certlet-renewer describe pods, or run: certlet setup. If it is gone on purpose, delete its Lease',
  ],
  'renewer-failing': ['the renewer keeps failing', 'remove the cause; it tries again within an hour'],
  'renewer-needs-operator': [
    'certificates need attention that the renewer cannot give',
    'certlet cluster status --via pod names the remedy for each',
  ],

  'node-not-recorded': ['the cluster has Nodes that this folder lacks', 'certlet node import --from-cluster'],
  'node-not-in-cluster': [
    'this folder has nodes that the cluster lacks',
    'unless it has yet to join: certlet node remove NAME',
  ],
  'cannot-renew': ['nodes will not be renewed by their agent or the signer'],
  'secret-left': [
    'machines may hold a secret that is no longer theirs',
    `${REMOVE_SECRETS} (for a machine whose disk is gone: ${REMOVE_SECRETS} NAME --wiped)`,
  ],
  'secret-in-git': [
    'files with a secret are in git, or git add would take them',
    'git rm --cached FILE, and list it in .gitignore; replace a secret that was committed',
  ],
  'proxy-drift': ["nodes do not run with this folder's proxy settings", 'certlet proxy apply'],
  'proxy-leftover': ['no proxy is set, but nodes still have the one that certlet gave them', 'certlet proxy apply'],
} satisfies Record<string, [message: string, fix?: string]>

export type FindingCode = keyof typeof FINDINGS

export interface Problem {
  code: string
  message: string
  fix: string
}

/** Where neither the caller nor the table gives a fix, it is `trust apply`. */
export function problemFor(code: FindingCode, fix?: string): Problem {
  const [message, usualFix = TRUST_APPLY] = FINDINGS[code]
  return { code, message, fix: fix ?? usualFix }
}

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

/** Results with the same cause and fix are merged into one with many subjects. */
export class AuditResults {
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

/** The audit of a cluster whose API answers. */
export class Audit extends AuditResults {
  constructor(readonly client: KubeClient) {
    super()
  }
}
