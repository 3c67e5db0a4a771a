import { X509Certificate } from 'node:crypto'
import { expect } from 'vitest'
import { cluster, installed, pairMatches, serial } from '../../support/cluster.js'

/** A change of one node's pair, for `testUnderFaults`. */
export async function pairScene({ joined }) {
  const { node, certlet, line } = await cluster(1, { joined })
  const old = await serial(node)
  const age = (serialNumber) => (serialNumber === old ? 'old' : 'new')
  return {
    ...{ node, certlet, line: joined ? 'certs rotate' : line(node) },
    isNew: (pair) => new X509Certificate(pair.cert).serialNumber !== old,
    // A kubelet may restart at any moment.
    atEveryStep: () => expect(pairMatches(node)).toBe(true),
    async observe() {
      const served = await serial(node)
      return {
        files: pairMatches(node) ? age(installed(node).serialNumber) : 'mismatched',
        running: served ? age(served) : 'down',
      }
    },
  }
}
