import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { execa } from 'execa'
import { expect, onTestFinished, test } from 'vitest'
import { parse, stringify } from 'yaml'
import { trustSnippets } from '../../../src/features/trust/snippets.js'
import { readTemplate } from '../../../src/lib/templates.js'
import { kubeconfigText } from '../../support/api-server.js'
import { scratch } from '../../support/cli.js'
import { clientTrust } from '../../support/client-trust.js'
import { INSECURE, metricsServer, RESOLUTION, serverIn } from '../../support/metrics-server.js'
import { eventually, host } from '../hosts.js'
import { apply, kubectl } from '../kubernetes.js'

const FLAG_PATH = '/etc/kubernetes/pki/kubelet-ca.crt'
const CA_ARG = '--kubelet-certificate-authority=/etc/certlet/kubelet-ca.crt'
const get = async (namespace, ...what) =>
  JSON.parse(await kubectl('get', `--namespace=${namespace}`, '--output=json', ...what))

/** A token and a kubeconfig for a ServiceAccount that has the named ClusterRoles of templates/rbac, and any `rules`. */
async function account(name, roles, rules = []) {
  const documented = roles.flatMap((role) => parse(readTemplate(`rbac/${role}.yaml`)).rules)
  const [apiVersion, metadata] = ['rbac.authorization.k8s.io/v1', { name }]
  const subjects = [{ kind: 'ServiceAccount', namespace: 'default', name }]
  await apply(
    { apiVersion: 'v1', kind: 'ServiceAccount', metadata },
    { apiVersion, kind: 'ClusterRole', metadata, rules: [...documented, ...rules] },
    { apiVersion, kind: 'ClusterRoleBinding', metadata, subjects, roleRef: { kind: 'ClusterRole', name } },
  )
  const token = await kubectl('create', 'token', name)
  const [{ cluster }] = parse(readFileSync(process.env.KUBECONFIG, 'utf8')).clusters
  const kubeconfig = join(scratch(), 'config')
  writeFileSync(kubeconfig, kubeconfigText(cluster, { token }))
  await eventually(() => kubectl(`--kubeconfig=${kubeconfig}`, 'get', 'nodes'), 'the role to be in force')
  return { token, kubeconfig }
}

/** Needs a cluster without `trust apply`, whose n1 and n2 serve certificates from `certlet` and whose n3 signs its own. */
export function testsOfClients(certlet) {
  const bundle = () => certlet.read('pki/kubelet-ca.crt')
  const snippets = () => trustSnippets(bundle(), FLAG_PATH).json

  test("metrics-server's Deployment and kubeadm-config are changed and put back, with the sample roles", async () => {
    const { kubeconfig } = await account('trust', ['certlet', 'clients'])
    const trust = clientTrust(certlet.dir, kubeconfig, { bundlePem: bundle(), flagPath: '/etc/certlet/ca.crt' })
    const state = async () => ({
      template: (await get('default', 'deployment/metrics-server')).spec.template,
      maps: (await get('default', 'configmaps', '--all-namespaces')).items
        .filter(({ metadata }) => /^(kubeadm-config|kubelet-ca|certlet-nodes)$/.test(metadata.name))
        .map(({ metadata: { name, annotations }, data }) => ({ name, annotations, data })),
    })
    onTestFinished(() => kubectl('delete', 'deployment/metrics-server'))
    await apply(metricsServer({ namespace: 'default' }))
    const original = await state()

    // There is no such image, so its pods never come. With no replicas there is nothing to wait for.
    await expect(trust.apply({ timeoutMs: 500 })).rejects.toThrow(/did not become ready; its Deployment was put back/)
    expect((await state()).template).toEqual(original.template)
    await kubectl('scale', 'deployment/metrics-server', '--replicas=0')
    await trust.apply()
    const { template, maps } = await state()
    expect(serverIn({ spec: { template } }).args).toEqual(['--cert-dir=/tmp', CA_ARG, RESOLUTION])
    expect(maps.map(({ name }) => name).sort()).toEqual(['certlet-nodes', 'kubeadm-config', 'kubelet-ca', 'kubelet-ca'])
    expect(await trust.plan()).toEqual({ steps: [], notices: [] })

    // kubeadm itself makes a manifest of the result, and stores the configuration again as an upgrade does.
    await host(1).sh(`kubectl --kubeconfig /etc/kubernetes/admin.conf -n kube-system get configmap kubeadm-config \\
      -o jsonpath={.data.ClusterConfiguration} >/run/cluster.yaml
      printf '%s\\n' --- 'apiVersion: kubeadm.k8s.io/v1beta4' 'kind: InitConfiguration' \\
        'localAPIEndpoint: {advertiseAddress: ${host(1).address}}' >>/run/cluster.yaml
      kubeadm init phase upload-config kubeadm --config /run/cluster.yaml`)
    const manifest = await host(1).sh(`trap 'rm -rf /run/dry' EXIT; mkdir /run/dry
      KUBEADM_INIT_DRYRUN_DIR=/run/dry kubeadm init phase control-plane apiserver --config /run/cluster.yaml --dry-run >&2
      find /run/dry -name kube-apiserver.yaml -exec cat {} +`)
    const [{ command, volumeMounts }] = parse(manifest).spec.containers
    expect(command).toContain('--kubelet-certificate-authority=/etc/certlet/ca.crt')
    expect(volumeMounts.map(({ mountPath }) => mountPath)).toContain('/etc/certlet/ca.crt')
    expect((await trust.plan()).steps).toEqual([])

    await trust.remove()
    expect(await state()).toEqual(original)
  })

  test('kustomize and kubeadm accept what is printed for them', async () => {
    const dir = scratch()
    const upstream = metricsServer()
    upstream.spec.template.spec.containers.shift()
    writeFileSync(join(dir, 'deployment.yaml'), stringify(upstream))
    writeFileSync(join(dir, 'kustomization.yaml'), `resources: [deployment.yaml]\n${snippets().kustomize}`)
    const built = parse(await kubectl('kustomize', dir))
    expect(serverIn(built).args).toEqual([...serverIn(upstream).args, `${INSECURE}=false`, CA_ARG])
    expect(
      serverIn(built)
        .volumeMounts.map(({ mountPath }) => mountPath)
        .sort(),
    ).toEqual(['/etc/certlet', '/tmp'])
    const input = `${snippets().configMap}---\n${stringify(built)}`
    await execa('kubectl', ['create', '--dry-run=server', '--validate=strict', '--filename=-'], { input })

    for (const field of ['kubeadm', 'kubeadmV1beta3']) {
      writeFileSync(join(dir, 'kubeadm.yaml'), snippets()[field])
      await host(1).sh(`kubeadm config validate --allow-experimental-api --config ${dir}/kubeadm.yaml`)
    }
  })

  test('Prometheus scrapes kubelets with the printed config, and rejects one that signs its own', async () => {
    const rule = { apiGroups: [''], resources: ['nodes', 'nodes/metrics'], verbs: ['get', 'list', 'watch'] }
    const { token } = await account('prometheus', [], [rule])
    const dir = scratch()
    writeFileSync(join(dir, 'token'), token)
    writeFileSync(join(dir, 'kubelet-ca.crt'), bundle())
    // The files that a pod would have are moved, and the Nodes are listed: Debian's build cannot discover them.
    const config = parse(snippets().prometheus.replace(/\/etc\/certlet|\/var\/run\/secrets\/\S+serviceaccount/g, dir))
    const listed = [1, 2, 3]
      .map(host)
      .map(({ name, address }) => ({ targets: [`${address}:10250`], labels: { instance: name } }))
    Object.assign(config.scrape_configs[0], { kubernetes_sd_configs: undefined, static_configs: listed })
    writeFileSync(join(dir, 'prometheus.yml'), stringify({ ...config, global: { scrape_interval: '2s' } }))
    const flags = ['--config.file=prometheus.yml', '--storage.tsdb.path=data', '--web.listen-address=127.0.0.1:9090']
    const prometheus = execa('prometheus', flags, { cwd: dir, stdio: 'ignore', reject: false })
    onTestFinished(async () => {
      prometheus.kill('SIGKILL')
      await prometheus
    })

    const verdicts = await eventually(async () => {
      const { data } = await (await fetch('http://127.0.0.1:9090/api/v1/targets')).json()
      const found = Object.fromEntries(
        data.activeTargets.map((each) => [each.labels.instance, each.lastError || each.health]),
      )
      return found.n1 === 'up' && found.n2 === 'up' && /x509|up/.test(found.n3) && found
    }, 'Prometheus to scrape each kubelet')
    expect(verdicts.n3).toMatch(/x509/)
  })
}
