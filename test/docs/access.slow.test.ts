import { expect, test } from 'vitest'
import { cluster } from '../support/cluster.js'
import { guestAgent } from '../support/guest-agent.js'
import { kubeVirt } from '../support/kubevirt.js'
import { describePage } from './page.js'

describePage('docs/access.md', (open) => {
  test('bootstraps guests through their agents', async () => {
    const { box, certlet } = await cluster(2)
    const [first, second] = box.nodes
    const socket = (await guestAgent({ env: first.env })).path
    const infra = kubeVirt((await guestAgent({ env: second.env })).path)
    const page = open(
      { ...certlet, env: { ...certlet.env, PATH: infra.PATH } },
      {
        'bootstrap vm-1': `bootstrap ${first.name} --kubelet-port ${first.kubeletPort}`,
        '/run/qemu/vm-1.qga': socket,
        'bootstrap vm-2': `bootstrap ${second.name} --kubelet-port ${second.kubeletPort}`,
        'tenant/vm-2': infra.target,
        'infra.yaml': infra.kubeconfig,
      },
    )
    await page.runBlock('certlet node bootstrap vm-1')
    for (const node of box.nodes) expect((await node.served()).issuer).toContain('kubelet-ca')
  })
})
