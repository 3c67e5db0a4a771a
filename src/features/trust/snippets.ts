// The settings of `trust apply`, written for the other tools that may manage a cluster's objects.
import { posix } from 'node:path'
import { stringify } from 'yaml'
import { KUBE_SYSTEM } from '../../lib/kube/object.js'
import { CA_FLAG } from './container.js'
import {
  BUNDLE_ANNOTATION,
  BUNDLE_FILE,
  CA_ARG,
  type Container,
  INSECURE_FLAG,
  MOUNT,
  VOLUME,
} from './metrics-server/tls-settings.js'
import { bundleVolume } from './objects/cluster-configuration.js'

const MOUNTED_FOLDERS = ['/etc/kubernetes/pki', '/etc/kubernetes/ssl']

export const asYaml = (value: object): string => stringify(value, { lineWidth: 0, aliasDuplicateObjects: false })

function volumesFor(flagPath: string): object[] | undefined {
  const mounted = MOUNTED_FOLDERS.some((folder) => posix.normalize(flagPath).startsWith(`${folder}/`))
  return mounted ? undefined : [bundleVolume(flagPath)]
}

export function kubeadmSettings(flagPath: string, version: 'v1beta3' | 'v1beta4'): object {
  const extraArgs = version === 'v1beta3' ? { [CA_FLAG]: flagPath } : [{ name: CA_FLAG, value: flagPath }]
  const apiServer = { extraArgs, extraVolumes: [bundleVolume(flagPath)] }
  return { apiVersion: `kubeadm.k8s.io/${version}`, kind: 'ClusterConfiguration', apiServer }
}

/** With kubelet_rotate_server_certificates on, Kubespray overrides this flag with the cluster's CA. */
export function kubespraySettings(flagPath: string): object {
  return {
    kubelet_rotate_server_certificates: false,
    kube_kubeadm_apiserver_extra_args: { [CA_FLAG]: flagPath },
    apiserver_extra_volumes: volumesFor(flagPath),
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
export function kustomization(digest: string): object {
  const name = 'metrics-server'
  const path = '/spec/template/spec/containers/0/args/-'
  const flags = [`--${INSECURE_FLAG}=false`, CA_ARG].map((value) => ({ op: 'add', path, value }))
  const patches = [mergePatch({ name, namespace: KUBE_SYSTEM }, { name }, digest), flags]
  return { patches: patches.map((patch) => ({ target: { kind: 'Deployment', name }, patch: asYaml(patch) })) }
}

export function scrapeConfig(): object {
  const job = {
    job_name: 'kubelet',
    scheme: 'https',
    kubernetes_sd_configs: [{ role: 'node' }],
    authorization: { credentials_file: '/var/run/secrets/kubernetes.io/serviceaccount/token' },
    tls_config: { ca_file: BUNDLE_FILE },
  }
  return { scrape_configs: [job] }
}
