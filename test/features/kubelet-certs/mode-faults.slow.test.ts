import { readFileSync, utimesSync, writeFileSync } from 'node:fs'
import { describe } from 'vitest'
import { initialised } from '../../support/cli.js'
import { cluster, installed, pairMatches, serial } from '../../support/cluster.js'
import { tlsBootstrapKubelet } from '../../support/tls-bootstrap-kubelet.js'
import { testUnderFaults } from '../../support/transaction-faults.js'

async function modeScene(managedBy) {
  const { node, certlet, join } = await cluster()
  await join(node, '--extra-sans kept.example')
  const signer = tlsBootstrapKubelet(node)
  writeFileSync(signer.flagFile, 'KUBELET_EXTRA_ARGS="--v=2"\n')
  utimesSync(signer.flagFile, 1, 1)
  Object.assign(signer, { dir: certlet.dir, sans: `${signer.sans},DNS:kept.example` })
  const toSigner = managedBy === 'signer'
  if (!toSigner) await certlet.ok('node edit node-1 --managed-by signer')
  const old = {
    flags: readFileSync(signer.flagFile, 'utf8'),
    pair: installed(node).serialNumber,
    served: await serial(node),
  }
  return {
    ...{ node, certlet, signer, line: `node edit node-1 --managed-by ${managedBy}` },
    async observe() {
      const [flags, served] = [readFileSync(signer.flagFile, 'utf8'), await serial(node)]
      const hasOldPair = installed(node).serialNumber === old.pair
      const isOld = flags === old.flags && hasOldPair
      // The way back from the signer brings a new pair along.
      const isNew = flags.includes(`--rotate-server-certificates=${toSigner}`) && hasOldPair === toSigner
      return {
        files: pairMatches(node) && (isOld || isNew) ? (isOld ? 'old' : 'new') : 'mixed',
        running: served ? (served === old.served ? 'old' : 'new') : 'down',
      }
    },
  }
}

/** Changes how the signer answers, and returns what changes it back. */
function signWith(signer, settings) {
  const { dir, sans } = signer
  Object.assign(signer, settings)
  return () => Object.assign(signer, { dir, sans })
}

describe('a move to the signer', () =>
  testUnderFaults(() => modeScene('signer'), {
    'a certificate of another CA': async ({ signer }) => signWith(signer, { dir: (await initialised()).dir }),
    'a certificate that lacks a name': ({ signer }) => signWith(signer, { sans: 'DNS:node-1' }),
  }))

describe('a move from the signer, with a new pair', () => testUnderFaults(() => modeScene('certlet')))
