import { expect, test } from 'vitest'
import { covers } from '../../../../src/features/setup/install/apply.js'
import { tolerationsFor } from '../../../../src/features/setup/install/placement.js'
import { podProblem } from '../../../../src/features/setup/install/readiness.js'

test.each([
  ['a default was added', { a: [{ b: 1, c: 2 }], d: 3 }, true],
  ['a value differs', { a: [{ b: 2 }] }, false],
  ['a list has grown', { a: [{ b: 1 }, { b: 1 }] }, false],
  ['a field is gone', {}, false],
])('an object in which %s', (_, found, isKept) => {
  expect(covers(found, { a: [{ b: 1 }] })).toBe(isKept)
})

test("the pods tolerate the operator's taints on control planes, and not those of a cordoned or dead node", () => {
  const taints = ['example.com/dedicated', 'node.kubernetes.io/unschedulable', 'node.kubernetes.io/unreachable']
  const keys = tolerationsFor([{ spec: { taints: taints.map((key) => ({ key })) } }]).map(({ key }) => key)
  expect(taints.filter((key) => keys.includes(key))).toEqual(['example.com/dedicated'])
  expect(keys).toContain('node-role.kubernetes.io/master')
})

const waiting = (reason, rest = {}) => ({ containerStatuses: [{ state: { waiting: { reason } }, ...rest }] })

test.each([
  [waiting('ErrImagePull'), undefined, 'in the state ErrImagePull'],
  [waiting('ImagePullBackOff'), 'image-pull-failed', 'cp-1 cannot pull its image'],
  [waiting('CrashLoopBackOff', { lastState: { terminated: { message: 'no\n\x1b[2J' } } }), 'pod-failed', 'no \\x1b[2J'],
  [{ conditions: [{ type: 'PodScheduled', status: 'False', message: 'no memory' }] }, undefined, 'no memory'],
  [{ containerStatuses: [{ state: { running: {} } }] }, undefined, 'does not report ready'],
])('a pod with the status %j', (status, code, cause) => {
  const problem = podProblem({ spec: { nodeName: 'cp-1' }, status })
  expect([problem?.code, problem?.cause]).toEqual([code, expect.stringContaining(cause)])
})
