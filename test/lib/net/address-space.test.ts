import { execa } from 'execa'
import { expect, test } from 'vitest'
import { nodeObject, startApiServer } from '../../support/api-server.js'
import { entry, initialised } from '../../support/cli.js'

test.runIf(process.platform === 'linux')('under ulimit -v, the error names a remedy that works', async () => {
  const [api, { dir }] = await Promise.all([startApiServer(), initialised()])
  api.nodes.push(nodeObject('worker', { InternalIP: '192.0.2.1' }))
  const command = [entry, 'node', 'import', '--from-cluster', '--kubeconfig', api.kubeconfig()]
  const limited = (...flags) =>
    execa('sh', ['-c', 'ulimit -v 4000000 && exec "$@"', 'sh', process.execPath, ...flags, ...command], {
      cwd: dir,
      env: { HOME: dir },
      reject: false,
    })
  expect(await limited()).toMatchObject({
    exitCode: 1,
    stderr: expect.stringMatching(/address space.*ulimit -v.*--disable-wasm-trap-handler/s),
  })
  expect(await limited('--disable-wasm-trap-handler')).toMatchObject({ exitCode: 0 })
})
