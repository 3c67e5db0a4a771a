import { X509Certificate } from 'node:crypto'
import { describe } from 'vitest'
import { cluster, installed, pairMatches, serial } from '../../support/cluster.js'
import { opensslCertificate } from '../../support/openssl.js'
import { testUnderFaults } from '../../support/transaction-faults.js'

const stranger = opensslCertificate({ subject: '/CN=stranger' })

async function pairScene({ joined }) {
  const { node, certlet, line } = await cluster(1, { joined })
  const old = await serial(node)
  const age = (serialNumber) => (serialNumber === old ? 'old' : 'new')
  return {
    ...{ node, certlet, line: joined ? 'certs rotate' : line(node) },
    isNew: (pair) => new X509Certificate(pair.cert).serialNumber !== old,
    async observe() {
      const served = await serial(node)
      return {
        files: pairMatches(node) ? age(installed(node).serialNumber) : 'mismatched',
        running: served ? age(served) : 'down',
      }
    },
  }
}

const failures = {
  'a restart that fails'({ node }) {
    node.standIn('systemctl', failRestartUnlessUnchanged(node))
    return () => node.standIn('systemctl', 'real "$@"')
  },
  'a proof that fails'({ node, isNew }) {
    node.atStart((pair) => (isNew(pair) ? { cert: stranger.pem, key: stranger.key } : pair))
    return () => node.atStart((pair) => pair)
  },
}

/** Stops the kubelet and fails, unless the node holds its present certificate. */
function failRestartUnlessUnchanged(node) {
  const [, firstLine, secondLine] = installed(node).toString().split('\n')
  const unchanged = `grep -qF '${firstLine}' ${node.pkiDir}/kubelet.crt && grep -qF '${secondLine}' ${node.pkiDir}/kubelet.crt`
  return `[ "$1" != restart ] || { ${unchanged}; } || { real stop kubelet; exit 1; }\nreal "$@"`
}

describe('a rotation', () => testUnderFaults(() => pairScene({ joined: true }), failures))
describe('a first bootstrap, which turns plain files into links', () =>
  testUnderFaults(() => pairScene({ joined: false })))
