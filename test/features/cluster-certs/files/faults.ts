// Strikes the replacement of an expired pair, a valid pair and a kubelet's embedded login at one step.
import { existsSync, readdirSync } from 'node:fs'
import { expect } from 'vitest'
import { readUnfinished } from '../../../../src/core/node/transaction.js'
import { injectFaults } from '../../../support/transaction-faults.js'
import { base64, filesScene, LOGIN, newPair, PKI } from './scene.js'

const [EXPIRED, OLD, NEW] = [newPair({ daysLeft: -1 }), newPair(), newPair()]

export async function faultScene() {
  const scene = await filesScene()
  const { read, path } = scene
  const leaves = [
    scene.addPair('apiserver', EXPIRED),
    scene.addPair('etcd-peer', OLD),
    scene.addKubeconfig('kubelet.conf', OLD),
  ]
  const replacements = leaves.map((leaf) => scene.replacement(leaf, NEW))
  const ageOf = (text) =>
    Object.entries({ expired: EXPIRED, old: OLD, new: NEW }).find(([, { pem, key }]) => text === pem + key)?.[0]
  const pair = (name) => ageOf(read(`${PKI}/${name}.crt`) + read(`${PKI}/${name}.key`)) ?? 'mismatched'
  const login = () => {
    if (read('/etc/kubernetes/kubelet.conf').includes(base64(OLD.key))) return 'old'
    return existsSync(path(LOGIN)) ? ageOf(read(LOGIN)) : 'dangling'
  }
  return {
    ...scene,
    replacements,
    observe: () => [pair('apiserver'), pair('etcd-peer'), login()].join(' '),
    leftovers: () =>
      ['etc', 'var']
        .flatMap((folder) => readdirSync(path(folder), { recursive: true }))
        .filter((file) => /certlet-(old|new)|previous-|certlet\/lock/.test(file)),
    /** As a later run does, which knows nothing but the node's record. */
    async finishUnfinished(change = {}) {
      const status = { entry: 'transaction_status cluster-certs', uses: ['transaction'] }
      const resumes = readUnfinished(await scene.remote.run(status))
      return resumes && scene.apply([], change, { resumes })
    },
  }
}

/** Returns the number of steps that ran. With step 0, nothing is struck. */
export async function strike(fault, step, change) {
  const scene = await faultScene()
  const faults = injectFaults(scene.node)
  faults.strike(fault, step)
  const { state } = await scene.apply(scene.replacements, change).catch(({ code }) => ({ state: code }))
  const steps = faults.steps()
  const story = `${state}, after ${fault} at step ${step} of:\n${steps.join('\n')}`
  const wasSwitched = steps.slice(0, step ? step - 1 : undefined).some((one) => /^mv .*apiserver/.test(one))
  const undone = ['new old old', ...(wasSwitched ? [] : ['expired old old'])]
  expect(['proven', 'undone', 'cannot-write'], story).toContain(state)
  expect(state === 'proven' ? ['new new new'] : undone, story).toContain(scene.observe())
  expect([scene.leftovers(), existsSync(scene.path(LOGIN))], story).toEqual([[], state === 'proven'])
  expect(existsSync(scene.path(`${PKI}/certlet/previous/etcd-peer.pem`)), story).toBe(state === 'proven')
  return steps.length
}
