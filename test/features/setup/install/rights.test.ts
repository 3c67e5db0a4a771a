import { expect, test } from 'vitest'
import { renewerPermissions } from '../../../../src/features/renewer/rights.js'
import { componentObjects } from '../../../../src/features/setup/install/objects.js'

const describe = ({ verb, group = '', resource, namespace = '', name = '' }) =>
  `${verb} ${group}/${resource} ${namespace}/${name}`

function grantedBy({ rules = [], metadata: { namespace } }) {
  return rules.flatMap(({ apiGroups: [group], resources, resourceNames = [''], verbs }) =>
    resources.flatMap((resource) =>
      resourceNames.flatMap((name) => verbs.map((verb) => describe({ verb, group, resource, namespace, name }))),
    ),
  )
}

test("the renewer's roles grant what it demands at its start and nothing more, to its account alone", () => {
  const { others } = componentObjects('renewer')
  const demanded = renewerPermissions({ namespace: 'certlet-renewer', reviews: true }).map(describe)
  expect(new Set(others.flatMap(grantedBy))).toEqual(new Set(demanded))
  const account = { kind: 'ServiceAccount', name: 'certlet-renewer', namespace: 'certlet-renewer' }
  expect(others.flatMap(({ subjects = [] }) => subjects)).toEqual(Array(4).fill(account))
})
