import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { kubeadmCluster } from '../../support/kubeadm.js'

const caOn = (node) => readFileSync(node.path('/etc/kubernetes/pki/ca.crt'), 'utf8')

test('a worker that is off holds nothing up, and gets the same certificate from the next run', async () => {
  const { cp, worker, certlet, named } = await kubeadmCluster({ workers: 1 })
  const extend = () => certlet.json(`cluster ca extend --ca kubernetes --lifetime 20y ${named}`)
  const before = caOn(cp)

  await Promise.all([worker.stop(), worker.sshdDown()])
  expect(await extend()).toMatchObject({ exitCode: 1, cas: [{ outcome: 'unfinished' }] })
  const extended = caOn(cp)
  expect(extended).not.toBe(before)
  expect([cp.controllerManager.rootCas, caOn(worker)]).toEqual([extended, before])

  await Promise.all([worker.start(), worker.sshdUp()])
  expect(await extend()).toMatchObject({
    exitCode: 0,
    cas: [{ outcome: 'extended' }],
    nodes: [{ name: cp.name, outcome: 'skipped' }, { name: worker.name }],
  })
  expect([caOn(cp), caOn(worker)]).toEqual([extended, extended])
})
