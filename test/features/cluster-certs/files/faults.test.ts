import { expect, test } from 'vitest'
import { TransactionClient } from '../../../../src/core/node/transaction.js'
import { readPrevious } from '../../../../src/features/cluster-certs/files/previous.js'
import { faultScene } from './faults.js'
import { failingProof, PKI } from './scene.js'

test('a switch that died between a key and its certificate is completed, if the earlier one has expired', async () => {
  const { node, apply, replacements, observe, leftovers, path } = await faultScene()
  const dieOnce = `mkdir ${path('died')} && real -f "$2" ${path(PKI)} && kill -9 $PPID && exit`
  node.standIn('mv', `case $2 in */apiserver.key) ${dieOnce} ;; esac\nreal "$@"`)
  const { state, error } = await apply(replacements)
  expect([state, error.code, observe(), leftovers()]).toEqual(['undone', 'not-proven', 'new old old', []])
})

test('a revert that fails names the file, and keeps what a later run needs to finish it', async () => {
  const { node, apply, replacements, observe, leftovers, finishUnfinished } = await faultScene()
  node.standIn('mv', 'case $2 in *-old/etcd-peer.key) exit 1 ;; esac\nreal "$@"')
  const message = `${PKI}/etcd-peer.key ${PKI}/.cluster-certs.certlet-old/etcd-peer.key`
  expect(await apply(replacements, failingProof)).toMatchObject({ state: 'unsure', error: { message } })
  node.standIn('mv', 'real "$@"')
  expect([(await finishUnfinished()).state, observe(), leftovers()]).toEqual(['undone', 'new old old', []])
})

test('a later run confirms a change that nobody proved, and keeps the earlier pairs', async () => {
  const { remote, pki, transaction, replacements, observe, leftovers, finishUnfinished } = await faultScene()
  await new TransactionClient(remote, transaction(replacements)).apply(0)
  expect(await readPrevious(remote, pki)).toEqual([])
  expect([(await finishUnfinished()).state, observe(), leftovers()]).toEqual(['proven', 'new new new', []])
  expect(await readPrevious(remote, pki)).toHaveLength(3)
})
