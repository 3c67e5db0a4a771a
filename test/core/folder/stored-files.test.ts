import { existsSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { readClusterRecord, writeClusterRecord } from '../../../src/core/folder/cluster-record.js'
import { CredentialLog } from '../../../src/core/folder/credentials.js'
import { EnrollmentCopies } from '../../../src/core/folder/enrollments.js'
import { Journal } from '../../../src/core/folder/journal.js'
import { readPemFile } from '../../../src/core/folder/pem-file.js'
import { readTrustRecord, writeTrustRecord } from '../../../src/core/folder/trust-record.js'
import { makeCa } from '../../../src/lib/x509/issue.js'
import { generateKey } from '../../../src/lib/x509/keys.js'
import { folderWith, issued, read, scratch, thrown } from './support.js'

const CLUSTER = { uid: 'u', apiEndpoint: 'https://a', serviceRanges: [] }

test('each log is in the file where every release looks for it', async () => {
  const { dir, ledger, state } = folderWith()
  await ledger.record(issued('a'))
  await state.update('a', { pin: 'p' })
  await new Journal(dir).begin({ command: 'certs rotate', options: {}, nodes: ['a'] }, () => false)
  await new CredentialLog(dir).end('used', [{ id: 'i', node: 'a' }])
  await new EnrollmentCopies(dir).save([{ node: 'a', memory: {}, after: 0 }])
  const logs = readdirSync(dir, { recursive: true }).filter((path) => path.endsWith('.jsonl'))
  expect(logs.sort()).toEqual([
    '.certlet.local/credentials.jsonl',
    '.certlet.local/enrollments.jsonl',
    'state/credentials.jsonl',
    'state/journal.jsonl',
    'state/ledger.jsonl',
    'state/nodes.jsonl',
  ])
})

test('the trust record has version 2 only while it holds a cluster CA', async () => {
  const [dir, ca] = [scratch(), makeCa(await generateKey('p256'))]
  await writeTrustRecord(dir, { flagPath: '/a', clusterCas: [ca] })
  expect(JSON.parse(read(dir, 'state/trust.json'))).toEqual({ version: 2, flagPath: '/a', clusterCa: ca.pem })
  expect(readTrustRecord(dir).clusterCas.map(({ pem }) => pem)).toEqual([ca.pem])
  await writeTrustRecord(dir, { flagPath: '/a', clusterCas: [] })
  expect(read(dir, 'state/trust.json')).toBe('{\n  "version": 1,\n  "flagPath": "/a"\n}\n')
  await writeTrustRecord(dir, undefined)
  expect(readdirSync(join(dir, 'state'))).toEqual([])
})

test.each([
  [undefined, 'bad-state'],
  [0, 'bad-state'],
  ['1', 'bad-state'],
  [2, 'newer-format'],
])('a state file of version %j is refused', (version, code) => {
  const dir = scratch()
  writeClusterRecord(dir, CLUSTER)
  expect(readClusterRecord(dir)).toStrictEqual(CLUSTER)
  writeFileSync(join(dir, 'state/cluster.json'), JSON.stringify({ version, ...CLUSTER }))
  expect(thrown(() => readClusterRecord(dir)).code).toBe(code)
})

test.runIf(existsSync('/dev/shm'))('a file under /dev/shm is read afresh, unlike a pipe', () => {
  const dir = mkdtempSync('/dev/shm/certlet-')
  onTestFinished(() => rmSync(dir, { recursive: true }))
  for (const text of ['old', 'new']) {
    writeFileSync(join(dir, 'ca.crt'), text)
    expect(readPemFile(join(dir, 'ca.crt'))).toBe(text)
  }
})
