import { X509Certificate } from 'node:crypto'
import { createInterface } from 'node:readline'
import { execa } from 'execa'
import { expect, onTestFinished, test } from 'vitest'
import { cli } from '../../support/cli.js'
import { startSigner } from '../../support/service.js'
import { eventually, host } from '../hosts.js'
import { kubectl, restartKubelet, startApiServer, startPod, stopApiServer } from '../kubernetes.js'

const MINUTE = 60_000
const worker = host(2)
const certlet = cli({ env: { KUBECONFIG: process.env.KUBECONFIG } })

const kubeletPid = () => worker.sh('pgrep -x --ns $$ --nslist net kubelet')
const servingCsrs = async () =>
  JSON.parse(await kubectl('get', 'csr', '--output=json')).items.filter(
    ({ spec }) => spec.signerName === 'kubernetes.io/kubelet-serving',
  )

/** The numbers that a pod prints, as they come through one `kubectl logs -f`. */
async function followCounter() {
  await startPod('counter', worker, 'n=0; while :; do echo $((n += 1)); sleep 1; done')
  await eventually(() => kubectl('logs', 'counter'), 'the log to be readable')
  const stream = execa('kubectl', ['logs', '--follow', 'counter'], { stdin: 'ignore', reject: false })
  onTestFinished(() => void stream.kill())
  const numbers = []
  createInterface({ input: stream.stdout }).on('line', (line) => numbers.push(Number(line)))
  await eventually(() => numbers.length > 0, 'the first line')
  return { numbers, isOpen: () => stream.exitCode === null }
}

test('a kubelet renews a ten-minute certificate with no restart, and cuts no stream', async () => {
  await certlet.ok('pki init')
  const ca = new X509Certificate(certlet.read('pki/kubelet-ca.crt'))
  const signer = await startSigner(certlet, ['--allow-cidr', '10.99.1.0/24', '--lifetime', '10m'])
  await worker.sh(`sed -i '/^serverTLSBootstrap:/d' /var/lib/kubelet/config.yaml
    echo 'serverTLSBootstrap: true' >>/var/lib/kubelet/config.yaml`)
  await restartKubelet(worker)
  const first = await eventually(async () => {
    const served = await worker.served()
    return served?.verify(ca.publicKey) && served
  }, 'the first certificate')
  const [pid, restarts] = [await kubeletPid(), await worker.restarts()]
  // Ten minutes, and one of backdating.
  expect(Date.parse(first.validTo) - Date.parse(first.validFrom)).toBe(11 * MINUTE)

  await stopApiServer()
  await startApiServer()
  expect(signer.logs.map(({ event }) => event)).toContain('watch-failed')
  const log = await followCounter()
  const before = await servingCsrs()
  expect((await worker.served()).serialNumber).toBe(first.serialNumber)

  const renewed = async () => {
    const served = await worker.served()
    return served?.serialNumber !== first.serialNumber && served
  }
  const second = await eventually(renewed, 'the renewal', 11 * MINUTE)
  const [spare, linesBefore] = [Date.parse(first.validTo) - Date.now(), log.numbers.length]
  expect(spare).toBeGreaterThan(0)
  expect(second.verify(ca.publicKey)).toBe(true)
  expect(second.checkIP(worker.address)).toBe(worker.address)

  // Long enough for a burst of requests to show.
  await eventually(() => log.numbers.length >= linesBefore + 30, 'the log to go on', 3 * MINUTE)
  expect(log.isOpen()).toBe(true)
  expect(log.numbers).toEqual(log.numbers.map((_, index) => index + 1))
  expect([await kubeletPid(), await worker.restarts()]).toEqual([pid, restarts])
  const after = await servingCsrs()
  expect([before.length, after.length]).toEqual([1, 2])
  const issued = signer.logs.filter(({ event }) => event === 'decision').map(({ serial }) => serial)
  expect(issued).toEqual([first.serialNumber, second.serialNumber])
  console.log(
    `renewed ${Math.round(spare / 1000)} s before the end; PID ${pid}; ${log.numbers.length} lines, none lost`,
  )
})
