import { KUBE_SYSTEM, newConfigMap } from '../../../lib/kube/object.js'
import { MOUNT } from '../metrics-server/tls-settings.js'
import { BUNDLE_CONFIGMAP, BUNDLE_KEY, bundleDigest } from '../objects/bundle-configmap.js'
import { asYaml, helmValues, kubeadmSettings, kubespraySettings, kustomization, scrapeConfig } from '../snippets.js'

/** The text is one stream of YAML documents. Each field of the JSON is one of them, ready to be written to a file. */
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
