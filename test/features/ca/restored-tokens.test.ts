import { join } from 'node:path'
import { expect, test } from 'vitest'
import { cli, initialised, scratch } from '../../support/cli.js'

test('a token in a backup does not work in a folder that cannot know whether it was used since', async () => {
  const env = { CERTLET_BACKUP_PASSPHRASE: 'a passphrase that is long enough' }
  const [certlet, other, file] = [await initialised({ env }), cli({ env }), join(scratch(), 'backup')]
  await certlet.ok('token create a')
  await certlet.ok(`pki backup ${file}`)
  expect((await other.ok(`pki restore ${file}`)).notices).toContainEqual(expect.stringContaining('tokens of a'))
  expect((await other.ok('token list --all')).tokens).toMatchObject([{ node: 'a', status: 'revoked' }])
})
