import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { beforeAll, expect, test } from 'vitest'
import { parse } from 'yaml'
import { readTemplate } from '../../../src/lib/templates.js'
import { kubeconfigText } from '../../support/api-server.js'
import { initialised, scratch } from '../../support/cli.js'
import { eventually, host } from '../hosts.js'
import { apply, kubectl } from '../kubernetes.js'
import { startSlowService } from './slow-service.js'

const IMPORT = 'node import --from-cluster'
const nodes = [host(1), host(2), host(3)]

/** Needs three joined nodes that `certlet` has bootstrapped, and leaves its folder pinned. */
export function testsThroughTheApi(certlet) {
  const kubeconfigs = { 'a client certificate': process.env.KUBECONFIG }

  // The ServiceAccount gets the sample ClusterRole and no more.
  beforeAll(async () => {
    await apply(parse(readTemplate('rbac/certlet.yaml')))
    await kubectl('create', 'serviceaccount', 'certlet')
    await kubectl(
      'create',
      'clusterrolebinding',
      'certlet',
      '--clusterrole=certlet',
      '--serviceaccount=default:certlet',
    )
    const token = await kubectl('create', 'token', 'certlet')

    const [{ cluster }] = parse(readFileSync(process.env.KUBECONFIG, 'utf8')).clusters
    const apiVersion = 'client.authentication.k8s.io/v1'
    const args = [JSON.stringify({ apiVersion, kind: 'ExecCredential', status: { token } })]
    const exec = { apiVersion, command: 'echo', args, interactiveMode: 'Never' }
    for (const [name, user] of Object.entries({ 'a token': { token }, 'an exec plugin': { exec } })) {
      kubeconfigs[name] = join(scratch(), 'config')
      writeFileSync(kubeconfigs[name], kubeconfigText(cluster, user))
    }
    await eventually(() => kubectl(`--kubeconfig=${kubeconfigs['a token']}`, 'get', 'nodes'), 'the role to be in force')
  })

  test.each(['a client certificate', 'a token', 'an exec plugin'])('the Nodes are imported with %s', async (login) => {
    const fresh = await initialised()
    await fresh.ok(IMPORT, { KUBECONFIG: kubeconfigs[login] })
    expect((await fresh.ok('node list')).nodes).toMatchObject([
      { name: 'n1', target: nodes[0].address, role: 'control-plane' },
      { name: 'n2', target: nodes[1].address, role: 'worker' },
      { name: 'n3', target: nodes[2].address, role: 'worker' },
    ])
    expect(JSON.parse(fresh.read('state/cluster.json'))).toEqual({
      version: 1,
      uid: await kubectl('get', 'namespace/kube-system', '--output=jsonpath={.metadata.uid}'),
      apiEndpoint: nodes[0].address,
      serviceRanges: ['10.96.0.0/16'],
    })
  })

  test('a Node that is gone is dropped only with --prune', async () => {
    const fresh = await initialised()
    const namesAfter = async (line) => {
      await fresh.ok(line, { KUBECONFIG: kubeconfigs['a token'] })
      return (await fresh.ok('node list')).nodes.map(({ name }) => name)
    }
    const status = { addresses: [{ type: 'InternalIP', address: '10.99.1.99' }] }
    await apply({ apiVersion: 'v1', kind: 'Node', metadata: { name: 'n9' }, status })
    const before = await namesAfter(IMPORT).finally(() => kubectl('delete', 'node', 'n9'))
    expect(before).toEqual(['n1', 'n2', 'n3', 'n9'])
    expect(await namesAfter(IMPORT)).toEqual(before)
    expect(await namesAfter(`${IMPORT} --prune`)).toEqual(['n1', 'n2', 'n3'])
  })

  test('a rotation by pod outlasts the restart of the kubelet, uses no SSH, and leaves no object', async () => {
    const [worker, env] = [nodes[1], { KUBECONFIG: process.env.KUBECONFIG }]
    await certlet.ok(IMPORT, env)
    const logins = () => worker.sh('grep -c Accepted /var/log/sshd.log')
    const [before, loginsBefore] = [await worker.served(), await logins()]
    const result = await certlet.ok('certs rotate n2 --via pod', env)
    expect(result.nodes).toMatchObject([{ outcome: 'rotated' }])
    expect((await worker.served()).serialNumber).not.toBe(before.serialNumber)
    expect(await logins()).toBe(loginsBefore)
    const objects = () => kubectl('get', 'pods,secrets,serviceaccounts,roles,rolebindings', '-n=kube-system', '-o=name')
    await expect.poll(objects, { timeout: 20_000, interval: 500 }).not.toContain('certlet')
  })

  test('a default certs rotate never leaves two replicas unready together, though two arrive during it', async () => {
    const env = { KUBECONFIG: kubeconfigs['a token'], CERTLET_SETTLE: undefined }
    await certlet.ok(IMPORT, env)
    const { unready, addReplicas } = await startSlowService()
    const dipped = ({ name }) => unready.some((names) => names.includes(name))
    await addReplicas(nodes[0])

    const rotation = certlet.ok('certs rotate n1 n2 n3', env)
    await eventually(() => dipped(nodes[0]), 'the first restart to show in the endpoints')
    await addReplicas(nodes[1], nodes[2])
    const result = await rotation
    expect(result.nodes.map(({ outcome }) => outcome)).toEqual(['rotated', 'rotated', 'rotated'])
    // Nothing waits for the last node, whose pod is still unready when the command ends.
    await eventually(() => nodes.every(dipped), 'the restart of each kubelet to show in the endpoints')
    expect(Math.max(...unready.map(({ length }) => length)), `${unready.join('\n')}\n${result.stderr}`).toBe(1)
  })
}
