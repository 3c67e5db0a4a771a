import { expect, test } from 'vitest'
import { modeToRestore } from '../../../src/features/setup/undo/node.js'

const [OWN, OTHER] = ['the kubelet CA', "the cluster's CA"]
const from = (issuer) => [{ isSignedBy: (ca) => ca === issuer }]
const bootstrapConfig = { path: '/config.yaml', text: 'kind: KubeletConfiguration\nserverTLSBootstrap: true\n' }

test.each([
  ['that setup moved', { requested: from(OWN), ownFlag: true }, false, 'flag'],
  ['that was upgraded since', { requested: from(OWN), ownFlag: true, bootstrapConfig }, false, 'flag and file'],
  ['that joined since', { requested: from(OWN), bootstrapConfig }, false, 'flag and file'],
  ['that joined since, and was denied', { requested: [], bootstrapConfig }, false, 'flag and file'],
  ['of a cluster that had the setting before', { requested: from(OWN), ownFlag: true, bootstrapConfig }, true, 'flag'],
  ['that another CA serves', { requested: from(OTHER), bootstrapConfig }, false, 'nothing'],
  [
    "that another CA serves, with certlet's flag",
    { requested: from(OTHER), ownFlag: true, bootstrapConfig },
    false,
    'flag',
  ],
])('where serverTLSBootstrap is taken from a kubelet %s', (_, facts, keepBootstrap, expected) => {
  const { mode, config } = modeToRestore({ bundle: [OWN] }, facts, keepBootstrap)
  expect([mode && 'flag', config && 'file'].filter(Boolean).join(' and ') || 'nothing').toBe(expected)
})
