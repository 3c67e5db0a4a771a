// A control plane's CA files, which no process reads, and the targets of each stage.
import { keptCertificatePath, keptKeyPath } from '../../../../src/features/cluster-certs/ca/record.js'
import { caEditsFor } from '../../../../src/features/cluster-certs/files/ca-edits.js'
import { replacementFiles } from '../../../../src/features/cluster-certs/files/replacement-files.js'
import { inspectPki } from '../../../../src/features/cluster-certs/inventory/inspect.js'
import { makeCa } from '../../../../src/lib/x509/issue.js'
import { keyToPem } from '../../../../src/lib/x509/keys.js'
import { base64, CA, embedded, filesScene, newCa, newPair, PKI } from './scene.js'

export const ETC = '/etc/kubernetes'
export const MANIFEST = `${ETC}/manifests/kube-controller-manager.yaml`
export const NEW_CA = newCa()
export const OLD = CA.certificate
export const NEW = NEW_CA.certificate
export const OTHER = newCa().certificate
export const EXTENDED = makeCa(CA.key)
export const PAIR = newPair()

const targets = (signer, fields) => [{ name: 'ca', signer, alsoTrusted: [], dropped: [], servedChain: [], ...fields }]

export const STAGES = {
  extended: targets(EXTENDED),
  publishing: targets(OLD, { alsoTrusted: [NEW], csrSigner: OLD }),
  reissuing: targets(NEW, { alsoTrusted: [OLD], csrSigner: OLD }),
  retiring: targets(NEW, { dropped: [OLD], csrSigner: OLD }),
  finished: targets(NEW, { dropped: [OLD] }),
  aborted: targets(OLD, { dropped: [NEW] }),
}

export const manifestText = (folder = PKI, source = folder) => `apiVersion: v1
kind: Pod
metadata:
  name: kube-controller-manager
spec:
  containers:
  - command:
    - kube-controller-manager
    - --client-ca-file=${folder}/ca.crt
    - --cluster-signing-cert-file=${folder}/ca.crt
    - --cluster-signing-key-file=${folder}/ca.key
    - --root-ca-file=${folder}/ca.crt
    env:
    - name: HTTPS_PROXY
      value: http://ops:hunter2@proxy
    name: kube-controller-manager
    volumeMounts:
    - mountPath: ${folder}
      name: k8s-certs
  volumes:
  - hostPath:
      path: ${source}
    name: k8s-certs
`

export const caData = (...cas) => base64(cas.map(({ pem }) => pem).join(''))
export const clusterEntry = (name, ca) => `- cluster:\n    ${ca}\n    server: https://192.0.2.1:6443\n  name: ${name}\n`
export const embeddingCa = (...cas) => `certificate-authority-data: ${caData(...cas)}`

export const kubeconfigText = (clusters = clusterEntry('main', embeddingCa(OLD)), pair = PAIR) => `apiVersion: v1
clusters:
${clusters}contexts:
- context:
    cluster: main
    user: me
  name: main
current-context: main
kind: Config
users:
- name: me
  user:
${embedded(pair)}`

export async function caScene({ folder = PKI, ...connection } = {}) {
  const scene = await filesScene(connection)
  const { write, remote } = scene
  write(`${folder}/ca.crt`, OLD.pem, 0o644)
  write(`${folder}/ca.key`, keyToPem(CA.key))
  write(MANIFEST, manifestText(folder))
  write(`${ETC}/admin.conf`, kubeconfigText())
  for (const { certificate, key } of [CA, NEW_CA]) {
    write(keptCertificatePath({ pkiFolder: folder }, certificate), certificate.pem)
    write(keptKeyPath({ pkiFolder: folder }, certificate), keyToPem(key))
  }
  const inspect = (role = 'control-plane') => inspectPki(remote, role)
  const edit = (pki, stage, { replacements = [], change } = {}) =>
    scene.apply([], change, replacementFiles(pki, replacements, caEditsFor(pki, stage)))
  return { ...scene, inspect, edit, bringTo: async (stage, role) => edit(await inspect(role), stage) }
}
