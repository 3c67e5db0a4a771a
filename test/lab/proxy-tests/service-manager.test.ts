import { expect, test } from 'vitest'
import { put } from '../egress.js'
import { eventually, host } from '../hosts.js'
import { environmentOf, mainPid, readBySystemd } from '../systemd.js'

// The other tests of the proxy are worth only as much as the stand-in systemctl is like systemd.
const node = host(3)
const PATH = expect.any(String)
const write = (name, ...lines) => put(node, `/etc/systemd/system/${name}`, ['[Service]', ...lines].join('\n'))

async function restart(unit) {
  await node.sh(`OF_THE_CALLER=1 systemctl restart ${unit}`)
  return environmentOf(node, unit, 'sleep')
}

test('an EnvironmentFile is read as systemd reads it', async () => {
  const lines = [
    '# A=comment',
    '  ; B=comment',
    'PLAIN = a  b "c" $HOME `id` %41 # d  \r',
    String.raw`ESCAPED=a\ \\\$b\n\ `,
    String.raw`DOUBLE="a \"b\" \\ \$c \n 'd'" "e"f`,
    String.raw`SINGLE='a \ "b" $c'`,
    'LINES="a\nb"',
    'JOINED=a\\\nb',
    'no assignment',
    'EMPTY=',
    'TWICE=1',
    'TWICE=2=3',
  ]
  await put(node, '/run/odd.env', lines.join('\n'))
  await write('odd.service', 'ExecStart=/bin/sleep infinity', 'EnvironmentFile=/run/odd.env')
  const expected = await readBySystemd(node, '/run/odd.env')
  expect(Object.keys(expected)).toHaveLength(8)
  expect(await restart('odd')).toEqual({ ...expected, PATH })
  await node.sh('rm /run/odd.env')
  await expect(restart('odd')).rejects.toThrow('unavailable resources')
})

test('drop-ins count in name order and from a daemon-reload, their files from each start', async () => {
  await write('late.service', 'ExecStart=/bin/sleep infinity', 'Environment=A=unit "B=the unit"')
  await restart('late')
  await write('late.service.d/b.conf', 'Environment=A=b C=b')
  await write('late.service.d/a.conf', 'Environment=A=a', 'EnvironmentFile=-/run/late.env')
  expect(await restart('late')).toEqual({ A: 'unit', B: 'the unit', PATH })
  expect(await node.sh('systemctl show late -p NeedDaemonReload; systemctl daemon-reload')).toBe('NeedDaemonReload=yes')
  expect(await restart('late')).toEqual({ A: 'b', B: 'the unit', C: 'b', PATH })
  await put(node, '/run/late.env', 'C=file')
  expect(await restart('late')).toMatchObject({ C: 'file' })
  await node.sh('systemctl stop late')
})

test('stopping a unit ends its other processes, unless KillMode is process', async () => {
  const survivors = async (unit, mode) => {
    await write(`${unit}.service`, "ExecStart=/bin/sh -c 'sleep infinity & exec sleep infinity'", `KillMode=${mode}`)
    await restart(unit)
    const session = await mainPid(node, unit)
    await node.sh(`systemctl stop ${unit}`)
    return () => node.sh(`ps -o pid=,state= -s ${session} | awk '$2 != "Z" {print $1}'`)
  }
  const [spared, ended] = [await survivors('sparing', 'process'), await survivors('thorough', 'control-group')]
  await eventually(async () => (await ended()) === '', 'the child to end')
  expect(await spared()).toMatch(/^\d+$/)
  await node.sh(`kill ${await spared()}`)
})
