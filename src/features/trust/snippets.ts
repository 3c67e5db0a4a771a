// The settings of `trust apply`, written for the other tools that may manage a cluster's objects.
import { posix } from 'node:path'
import { stringify } from 'yaml'
import { KUBE_SYSTEM, newConfigMap } from '../../lib/kube/object.js'
import { CA_FLAG } from './ca-flag.js'
import {
  BUNDLE_ANNOTATION,
  BUNDLE_FILE,
  CA_ARG,
  type Container,
  INSECURE_FLAG,
  MOUNT,
  VOLUME,
} from './metrics-server/tls-settings.js'
import { BUNDLE_CONFIGMAP, BUNDLE_KEY, bundleDigest } from './objects/bundle-configmap.js'

const MOUNTED_FOLDERS = ['/etc/kubernetes/pki', '/etc/kubernetes/ssl']

export const asYaml = (value: object): string => stringify(value, { lineWidth: 0, aliasDuplicateObjects: false })

/**
 * Mounts the file alone, since its folder could hide another mount or show the API server more than it needs. A joining
 * control plane lacks the file, so the kubelet must create an empty one, or the API server would not start.
 */
export function bundleVolume(path: string): object {
  return { hostPath: path, mountPath: path, name: VOLUME.name, pathType: 'FileOrCreate', readOnly: true }
}

export function kubeadmSettings(flagPath: string, version: 'v1beta3' | 'v1beta4'): object {
  const extraArgs = version === 'v1beta3' ? { [CA_FLAG]: flagPath } : [{ name: CA_FLAG, value: flagPath }]
  const apiServer = { extraArgs, extraVolumes: [bundleVolume(flagPath)] }
  return { apiVersion: `kubeadm.k8s.io/${version}`, kind: 'ClusterConfiguration', apiServer }
}

/** With kubelet_rotate_server_certificates on, Kubespray overrides this flag with the cluster's CA. */
export function kubespraySettings(flagPath: string): object {
  const isMounted = MOUNTED_FOLDERS.some((folder) => posix.normalize(flagPath).startsWith(`${folder}/`))
  return {
    kubelet_rotate_server_certificates: false,
    kube_kubeadm_apiserver_extra_args: { [CA_FLAG]: flagPath },
    apiserver_extra_volumes: isMounted ? undefined : [bundleVolume(flagPath)],
  }
}

/** The chart puts `args` after `defaultArgs`, and the last value of a flag counts. */
export function helmValues(digest: string): object {
  return {
    args: [`--${INSECURE_FLAG}=false`, CA_ARG],
    extraVolumes: [VOLUME],
    extraVolumeMounts: [MOUNT],
    podAnnotations: { [BUNDLE_ANNOTATION]: digest },
  }
}

export function mergePatch(
  { name, namespace }: { name: string; namespace: string },
  container: Container,
  digest: string,
): object {
  const spec = { containers: [{ ...container, volumeMounts: [MOUNT] }], volumes: [VOLUME] }
  const template = { metadata: { annotations: { [BUNDLE_ANNOTATION]: digest } }, spec }
  return { apiVersion: 'apps/v1', kind: 'Deployment', metadata: { name, namespace }, spec: { template } }
}

/** A merge would replace the whole list of arguments, so the two flags are appended by a JSON patch. */
function kustomization(digest: string): object {
  const name = 'metrics-server'
  const path = '/spec/template/spec/containers/0/args/-'
  const flags = [`--${INSECURE_FLAG}=false`, CA_ARG].map((value) => ({ op: 'add', path, value }))
  const patches = [mergePatch({ name, namespace: KUBE_SYSTEM }, { name }, digest), flags]
  return { patches: patches.map((patch) => ({ target: { kind: 'Deployment', name }, patch: asYaml(patch) })) }
}

function scrapeConfig(): object {
  const job = {
    job_name: 'kubelet',
    scheme: 'https',
    kubernetes_sd_configs: [{ role: 'node' }],
    authorization: { credentials_file: '/var/run/secrets/kubernetes.io/serviceaccount/token' },
    tls_config: { ca_file: BUNDLE_FILE },
  }
  return { scrape_configs: [job] }
}

/** For `trust apply --print`. The text is one stream of YAML documents. Each field of the JSON is one of them, ready to be written to a file. */
export function trustSnippets(bundlePem: string, flagPath: string): { json: object; text: string } {
  const digest = bundleDigest(bundlePem)
  const configMap = { ...newConfigMap(KUBE_SYSTEM, BUNDLE_CONFIGMAP), data: { [BUNDLE_KEY]: bundlePem } }
  const snippets: [field: string, heading: string, value: object][] = [
    ['configMap', 'The bundle. Each namespace whose pods mount it needs a copy.', configMap],
    ['helm', 'Helm values for the metrics-server chart. Add to the lists that you have.', helmValues(digest)],
    ['kustomize', "For a kustomization.yaml that has metrics-server's manifest.", kustomization(digest)],
    ['kubeadm', 'kubeadm 1.31 and later.', kubeadmSettings(flagPath, 'v1beta4')],
    ['kubeadmV1beta3', 'kubeadm up to 1.30.', kubeadmSettings(flagPath, 'v1beta3')],
    ['kubespray', "Kubespray's group_vars/k8s_cluster/k8s-cluster.yml.", kubespraySettings(flagPath)],
    ['prometheus', `Prometheus, with the ConfigMap mounted at ${MOUNT.mountPath}.`, scrapeConfig()],
  ]
  return {
    json: Object.fromEntries(snippets.map(([field, , value]) => [field, asYaml(value)])),
    text: snippets
      .map(([, heading, value]) => `# ${heading}\n${asYaml(value)}`)
      .join('---\n')
      .trimEnd(),
  }
}
