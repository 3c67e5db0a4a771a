import { X509Certificate } from 'node:crypto'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { type Host, handshake } from '../hosts.js'

const PKI = '/var/lib/kubelet/pki'
// In every handshake from the node. Its /usr/bin is its own.
const SEND_SNI = `mv /usr/bin/openssl /usr/bin/openssl.real
cat >/usr/bin/openssl <<'END'
#!/bin/sh
[ "$1" != s_client ] || set -- s_client -connect "$3" -showcerts -servername kubelet
exec openssl.real "$@"
END
chmod +x /usr/bin/openssl`

/**
 * The lab's kubelet reloads its pair only for clients that send SNI. So the node is made to send it, and certlet then
 * sees what it would see of a later kubelet. `certlet` must have imported the node from the cluster.
 */
export function testsOfReload(certlet, node: Host) {
  const env = { KUBECONFIG: process.env.KUBECONFIG }
  const withSni = async () => (await handshake(node.address, 'kubelet'))?.serialNumber
  const installed = async () => new X509Certificate(await node.sh(`cat ${PKI}/kubelet.crt`)).serialNumber
  const run = async (line) => (await certlet.json(`${line} ${node.name}`, env)).nodes[0]

  test('a kubelet that reloads only for SNI is restarted', async () => {
    const restarts = await node.restarts()
    expect(await run('certs rotate')).toMatchObject({ outcome: 'rotated', reloaded: false })
    expect([(await node.served())?.serialNumber, await node.restarts()]).toEqual([await installed(), restarts + 1])
  })

  describe('on a node that sends SNI', () => {
    let restarts: number
    beforeAll(async () => {
      restarts = await node.restarts()
      await node.sh(SEND_SNI)
    })
    afterAll(() => node.sh('mv /usr/bin/openssl.real /usr/bin/openssl'))

    test("the operator's handshake, which sends none, has the reload undone by another reload", async () => {
      const before = await installed()
      expect(await run('certs rotate')).toMatchObject({ outcome: 'rolled-back', error: { code: 'not-proven' } })
      expect([await withSni(), await installed(), await node.restarts()]).toEqual([before, before, restarts])
    })

    // By pod, the proof too is a handshake from the node.
    test('the real kubelet follows rotations and a rollback, and ignores a staged pair', async () => {
      const startedWith = await installed()
      for (const command of ['rotate', 'rotate', 'rollback', 'rotate']) {
        const before = await installed()
        expect(await run(`certs ${command} --via pod`)).toMatchObject({ reloaded: true, proof: 'node' })
        expect(await installed()).not.toBe(before)
        expect(await withSni()).toBe(await installed())
      }
      const last = await installed()
      expect(await run('certs rotate --no-restart')).toMatchObject({ outcome: 'installed' })
      expect([await withSni(), await node.restarts()]).toEqual([last, restarts])
      expect((await node.served())?.serialNumber).toBe(startedWith)
    })
  })

  test('without SNI again, the next rotation restarts it', async () => {
    expect(await run('certs rotate')).toMatchObject({ outcome: 'rotated', reloaded: false })
    expect((await node.served())?.serialNumber).toBe(await installed())
  })
}
