import { X509Certificate } from 'node:crypto'
import { afterEach, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { cli } from '../../support/cli.js'
import { eventually, type Host, host } from '../hosts.js'
import {
  addApiServerFlag,
  join,
  kubectl,
  kubeletLogs,
  podLog,
  reset,
  restartKubelet,
  startApiServer,
  startPod,
  stopApiServer,
  verdictOn,
} from '../kubernetes.js'
import { testsOfClients } from './clients.js'
import { testsOfReload } from './reload.js'
import { testsThroughTheApi } from './through-the-api.js'

// These tests follow one cluster through its life, so each starts where the one before ended.
const PKI = '/var/lib/kubelet/pki'
const CONFIG = '/var/lib/kubelet/config.yaml'
const [controlPlane, worker, newcomer] = [host(1), host(2), host(3)]
const certlet = cli()

const bootstrap = (node: Host, ...flags: string[]) =>
  certlet.ok(['node', 'bootstrap', node.name, '--target', node.address, '--user', 'root', ...flags])
const served = async (node: Host) => (await node.served())?.serialNumber
const installed = async (node: Host) => new X509Certificate(await node.sh(`cat ${PKI}/kubelet.crt`)).serialNumber
const statusOf = async (node: Host) => (await certlet.json(`certs status ${node.name}`)).nodes[0].status
const outcomes = ({ nodes }) => Object.fromEntries(nodes.map(({ name, outcome }) => [name, outcome]))

async function expectServingOurs(node: Host) {
  const certificate = await node.served()
  expect(certificate?.verify(new X509Certificate(certlet.read('pki/kubelet-ca.crt')).publicKey)).toBe(true)
  expect(certificate?.checkIP(node.address)).toBe(node.address)
  expect(certificate?.serialNumber).toBe(await installed(node))
}

beforeAll(() => certlet.ok('pki init'))

// Before a test's own cleanup, which restarts kubelets.
afterEach(async ({ task }) => {
  if (task.result?.state === 'fail') console.error(await kubeletLogs([controlPlane, worker, newcomer]))
})

describe('a node that is not in the cluster', () => {
  test('is bootstrapped without starting its kubelet, and serves that certificate once joined', async () => {
    await bootstrap(newcomer)
    const serial = await installed(newcomer)
    expect(await newcomer.restarts()).toBe(0)
    expect(await statusOf(newcomer)).toBe('not-serving')

    await join(newcomer)
    expect(await served(newcomer)).toBe(serial)
    await expectServingOurs(newcomer)
    expect(await statusOf(newcomer)).toBe('ok')
  })

  test('is bootstrapped again after a reset has emptied its folders', async () => {
    const before = await installed(newcomer)
    await reset(newcomer)
    await bootstrap(newcomer)
    await join(newcomer)
    expect(await served(newcomer)).not.toBe(before)
    await expectServingOurs(newcomer)
    expect(await statusOf(newcomer)).toBe('ok')
  })
})

describe('an API server that verifies kubelets', () => {
  let firstLog: string

  test('starts with the bundle that a control plane is given, and rejects only the self-signed kubelet', async () => {
    await startPod('witness', worker)
    firstLog = await podLog('witness')
    expect(firstLog).toMatch(/^started \S+$/)
    expect(await verdictOn(worker)).toBe('ok')

    await bootstrap(controlPlane, '--role', 'control-plane')
    await addApiServerFlag('--kubelet-certificate-authority=/etc/kubernetes/pki/kubelet-ca.crt')
    expect(await verdictOn(controlPlane)).toBe('ok')
    expect(await verdictOn(newcomer)).toBe('ok')
    expect(await verdictOn(worker)).toMatch(/x509/)
    await expect(kubectl('logs', 'witness')).rejects.toThrow(/x509/)
  })

  test('accepts that kubelet after node bootstrap', async () => {
    await bootstrap(worker, '--extra-sans', 'worker.example.com')
    await expectServingOurs(worker)
    expect(await verdictOn(worker)).toBe('ok')
    expect(await podLog('witness')).toBe(firstLog)
  })

  test('accepts every kubelet after certs rotate, and the pod has not restarted', async () => {
    const nodes = [controlPlane, worker, newcomer]
    const before = await Promise.all(nodes.map(served))
    expect(outcomes(await certlet.ok('certs rotate'))).toEqual({ n1: 'rotated', n2: 'rotated', n3: 'rotated' })
    for (const node of nodes) {
      await expectServingOurs(node)
      expect(before).not.toContain(await served(node))
      expect(await verdictOn(node)).toBe('ok')
    }
    expect((await worker.served())?.checkHost('worker.example.com')).toBe('worker.example.com')
    expect(await podLog('witness')).toBe(firstLog)
    expect(await kubectl('get', 'pod/witness', '--output=jsonpath={.status.containerStatuses[0].restartCount}')).toBe(
      '0',
    )
  })
})

describe('a kubelet that refuses the new pair', () => {
  const refusals = async () =>
    Number(await worker.sh(`grep -c 'private key does not match' /var/log/kubelet.log || [ $? = 1 ]`))

  /** Gives the kubelet today's key whenever the certificate is not today's, so that it exits. Returns the undo. */
  async function refuseNewPairs() {
    const unit = '/etc/kubernetes/run-kubelet'
    const flags = `--tls-cert-file=${PKI}/kubelet.crt --tls-private-key-file=/run/kubelet.key`
    await worker.sh(`cp -L ${PKI}/kubelet.crt ${PKI}/kubelet.key /run/
      sed -i '/^exec /i cmp -s ${PKI}/kubelet.crt /run/kubelet.crt || KUBELET_EXTRA_ARGS="${flags}"' ${unit}`)
    const accept = async () => void (await worker.sh(`sed -i '/^cmp /d' ${unit}`))
    onTestFinished(accept)
    return accept
  }

  test('is put back on the old one', async () => {
    const [before, refused] = [await installed(worker), await refusals()]
    await refuseNewPairs()
    const result = await certlet.json('certs rotate n2 --timeout 10s')
    expect(outcomes(result), result.stderr).toEqual({ n2: 'rolled-back' })
    expect(result.exitCode).toBe(1)
    expect(await refusals()).toBeGreaterThan(refused)
    expect(await served(worker)).toBe(before)
    expect(await installed(worker)).toBe(before)
    expect(await verdictOn(worker)).toBe('ok')
  })

  test('gets there even if certlet is killed just after the commit, and the next run succeeds', async () => {
    const [before, refused] = [await installed(worker), await refusals()]
    const accept = await refuseNewPairs()
    const rotation = certlet.run('certs rotate n2 --timeout 10s')
    await eventually(async () => (await refusals()) > refused, 'the kubelet to refuse the new pair')
    rotation.kill('SIGKILL')
    expect((await rotation).signal).toBe('SIGKILL')

    await eventually(async () => (await served(worker)) === before, 'the old certificate to be served')
    expect(await installed(worker)).toBe(before)
    expect(await worker.pairMatches()).toBe(true)

    await accept()
    expect(outcomes(await certlet.ok('certs rotate n2'))).toEqual({ n2: 'rotated' })
    expect(await verdictOn(worker)).toBe('ok')
  })
})

describe('without a restart', () => {
  test('a node is stale until its kubelet restarts, and certs rollback brings back the pair before', async () => {
    const [before, restarts] = [await installed(worker), await worker.restarts()]
    expect(outcomes(await certlet.ok('certs rotate n2 --no-restart'))).toEqual({ n2: 'installed' })
    expect(await worker.restarts()).toBe(restarts)
    expect(await installed(worker)).not.toBe(before)
    expect(await served(worker)).toBe(before)
    expect(await statusOf(worker)).toBe('stale')

    await restartKubelet(worker)
    await expectServingOurs(worker)
    expect(await statusOf(worker)).toBe('ok')

    await certlet.ok('certs rollback n2')
    expect(await served(worker)).toBe(before)
    expect(await statusOf(worker)).toBe('ok')
    expect(await verdictOn(worker)).toBe('ok')
  })
})

describe('guards', () => {
  async function appendToConfig(lines: string) {
    await worker.sh(`cp -p ${CONFIG} /run/config.yaml; echo '${lines}' >>${CONFIG}`)
    onTestFinished(async () => {
      await worker.sh(`cp -p /run/config.yaml ${CONFIG}`)
      await restartKubelet(worker)
    })
  }

  test.each([
    ['serverTLSBootstrap', 'serverTLSBootstrap: true'],
    ['tlsCertFile', 'tlsCertFile: /run/other.crt\ntlsPrivateKeyFile: /run/other.key'],
  ])('a kubelet with %s is refused and left alone', async (setting, lines) => {
    await worker.sh(`cp -L ${PKI}/kubelet.crt /run/other.crt; cp -L ${PKI}/kubelet.key /run/other.key`)
    await appendToConfig(lines)
    await restartKubelet(worker)
    const [before, restarts] = [await installed(worker), await worker.restarts()]

    const result = await certlet.json('certs rotate n2')
    expect(outcomes(result), result.stderr).toEqual({ n2: 'failed' })
    expect(result.exitCode).toBe(1)
    expect(result.stderr).toContain(setting)
    expect(await installed(worker)).toBe(before)
    expect(await worker.restarts()).toBe(restarts)
  })

  test('a kubelet whose configuration is newer than its process is restarted only with --force', async () => {
    // A process's start is known to about a second.
    const age = async () => Number(await worker.sh('ps -o etimes= -p "$(cat /run/kubelet.pid)"'))
    await eventually(async () => (await age()) >= 4, 'the kubelet to be a few seconds old')
    await appendToConfig('maxPods: 50')
    const [before, restarts] = [await installed(worker), await worker.restarts()]

    const result = await certlet.ok('certs rotate n2')
    expect(outcomes(result)).toEqual({ n2: 'installed' })
    expect(result.stderr).toContain('--force')
    expect(await worker.restarts()).toBe(restarts)
    expect(await served(worker)).toBe(before)

    expect(outcomes(await certlet.ok('certs rotate n2 --force'))).toEqual({ n2: 'rotated' })
    await expectServingOurs(worker)
  })
})

describe('with a kubeconfig', () => testsThroughTheApi(certlet))

describe('a reload', () => testsOfReload(certlet, worker))

test('every node is rotated while the API server is dead', async () => {
  const nodes = [controlPlane, worker, newcomer]
  const before = await Promise.all(nodes.map(served))
  onTestFinished(startApiServer, 120_000)
  await stopApiServer()
  await expect(kubectl('get', '--raw', '/readyz')).rejects.toThrow(/refused/)

  const result = await certlet.ok('certs rotate', { KUBECONFIG: process.env.KUBECONFIG })
  expect(outcomes(result)).toEqual({ n1: 'rotated', n2: 'rotated', n3: 'rotated' })
  expect(result.stderr).toContain('going on without Kubernetes')

  await startApiServer()
  for (const node of nodes) {
    await expectServingOurs(node)
    expect(before).not.toContain(await served(node))
    expect(await verdictOn(node)).toBe('ok')
  }
})

test('node remove --restore leaves a self-signed kubelet and nothing else', async () => {
  expect((await certlet.json('node remove n3 --restore')).nodes[0].error.code).toBe('client-would-reject')
  await certlet.ok('node remove n3 --restore --force')
  const certificate = await eventually(() => newcomer.served(), 'the kubelet of n3 to serve')
  expect(certificate.issuer).not.toContain('kubelet-ca')
  expect(certificate.serialNumber).toBe(await installed(newcomer))
  expect(await verdictOn(newcomer)).toMatch(/x509/)

  const left = await newcomer.sh(`find ${PKI} -mindepth 1 ! -name 'kubelet-client-*' -printf '%y %P\\n' | sort`)
  expect(left.split('\n')).toEqual(['f kubelet.crt', 'f kubelet.key'])
  expect((await certlet.ok('node list')).nodes.map(({ name }) => name).sort()).toEqual(['n1', 'n2'])
})

describe('clients other than the API server', () => testsOfClients(certlet))
