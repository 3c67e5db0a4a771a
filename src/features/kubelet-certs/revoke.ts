// `certs revoke` only explains: Kubernetes' clients and servers check neither a CRL nor OCSP.
import type { Report } from '../../core/cli/command.js'
import { parseName } from '../../lib/x509/names.js'

interface Credential {
  /** Stable, for --json. */
  id: string
  name: string
  revocable: boolean
  advice: string[]
  commands: string[]
}

const HEADLINE =
  'Nothing was revoked. Kubernetes checks no revocation list: a certificate works until it expires, or until its CA is no longer trusted.'

const ROTATE_CLUSTER_CA = 'certlet cluster ca rotate --ca kubernetes'

const credentialsOf = (node: string): Credential[] => [
  {
    id: 'kubelet-serving',
    name: "A kubelet's serving certificate",
    revocable: false,
    advice: [
      'A new certificate leaves the old one valid. Replacing the kubelet CA ends every certificate that it signed.',
      'Logs, exec and metrics fail while that runs.',
    ],
    commands: ['certlet pki rotate --compromised'],
  },
  {
    id: 'kubelet-client',
    name: "A kubelet's client certificate",
    revocable: false,
    advice: [
      'Deleting the Node does not end it: its holder can register that Node again, and renew the certificate.',
      "Only replacing kubeadm's CA ends it, at the --finish of that rotation.",
      "Move the pods away, change the Secrets that they used, and block the machine's way to the API servers.",
    ],
    commands: [
      `kubectl drain ${node} --ignore-daemonsets --delete-emptydir-data --skip-wait-for-delete-timeout 60`,
      `kubectl delete node ${node}`,
      ROTATE_CLUSTER_CA,
    ],
  },
  {
    id: 'kubeconfig',
    name: 'The certificate in a kubeconfig',
    revocable: false,
    advice: [
      'Take its rights away: delete the bindings of its user and groups, which others may share.',
      "The group system:masters needs no binding, so only replacing kubeadm's CA stops it.",
    ],
    commands: ['kubectl get clusterrolebindings,rolebindings --all-namespaces -o wide', ROTATE_CLUSTER_CA],
  },
  {
    id: 'bootstrap-token',
    name: "kubeadm's join token",
    revocable: true,
    advice: ['A client certificate that was already obtained with it stays valid.'],
    commands: ['kubeadm token list', 'kubeadm token delete TOKEN'],
  },
  {
    id: 'enrollment',
    name: "An enrollment token, or an enrolled node's right to renew",
    revocable: true,
    advice: ['A certificate that was already issued stays valid.'],
    commands: [`certlet token revoke ${node}`, `certlet node remove ${node}`],
  },
]

export function explainRevocation(name: string | undefined): Report {
  const credentials = credentialsOf(name === undefined ? 'NAME' : parseName(name, 'the node name'))
  const paragraphs = credentials.map(({ name, revocable, advice, commands }) =>
    [
      `${name}: ${revocable ? 'can' : 'cannot'} be revoked`,
      ...advice.map((line) => `  ${line}`),
      ...commands.map((command) => `    ${command}`),
    ].join('\n'),
  )
  return { json: { revoked: false, credentials }, text: [HEADLINE, ...paragraphs].join('\n\n'), failed: true }
}
