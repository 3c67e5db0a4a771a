// Stands in for kubectl, and for virsh and virt-probe in a virt-launcher pod. See kubevirt.ts.
import { appendFileSync, readFileSync } from 'node:fs'
import { connect } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { parseArgs } from 'node:util'

const UID = '5f0c2b9e-7d1a-4c55-9b1e-0a6f3c8d2e41'
const DOMAIN = 'tenant_vm-1'
const SESSION = 'qemu+unix:///session?socket=/var/run/libvirt/virtqemud-sock'

const parse = (args, names) => {
  const option = (name) => [name.split('/')[0], { type: 'string', ...(name.includes('/') && { short: name.at(-1) }) }]
  return parseArgs({ args, allowPositionals: true, options: Object.fromEntries(names.map(option)) })
}
const argv = process.argv.slice(2)
const { values: flags, positionals: words } = parse(argv, [
  'kubeconfig',
  'context',
  'namespace/n',
  'output/o',
  'selector/l',
  'container/c',
])
const world = JSON.parse(readFileSync(flags.kubeconfig, 'utf8'))
appendFileSync(world.log, `${JSON.stringify(argv)}\n`)

function get([kind, name]) {
  if (kind === 'pods') {
    const matches = flags.selector === `kubevirt.io=virt-launcher,kubevirt.io/created-by=${UID}`
    const item = ({ name, node, phase, created }) => ({
      metadata: { name, creationTimestamp: created },
      spec: { nodeName: node },
      status: { phase },
    })
    return JSON.stringify({ items: matches ? world.pods.map(item) : [] })
  }
  if (`${flags.namespace}_${name}` !== DOMAIN)
    throw new Error(`Error from server (NotFound): ${kind} "${name}" not found`)
  return JSON.stringify({ metadata: { uid: UID }, status: world.status })
}

/** As libvirt does: one request at a time, and an error in place of the agent's. */
async function askAgent(json) {
  const request = JSON.parse(json)
  const socket = connect(world.socket).setEncoding('latin1')
  socket.write(`${JSON.stringify(request)}\n`)
  let text = ''
  try {
    for await (const chunk of socket) {
      text += chunk
      if (text.endsWith('\n')) break
    }
  } catch {}
  if (!text) throw new Error('error: Guest agent is not responding: QEMU guest agent is not connected')
  const { error, return: result } = JSON.parse(text)
  if (!error) return result
  throw new Error(`error: internal error: unable to execute QEMU agent command '${request.execute}': ${error.desc}`)
}

async function virsh(args, pod) {
  const { values, positionals } = parse(args, ['connect/c', 'timeout'])
  const [verb, domain, ...pieces] = positionals
  if (values.connect !== (world.status.runtimeUser ? SESSION : undefined))
    throw new Error('error: failed to connect to the hypervisor')
  if (verb !== 'qemu-agent-command') throw new Error(`error: unknown command: '${verb}'`)
  if (domain !== DOMAIN || !pod.hasDomain) throw new Error(`error: failed to get domain '${domain}'`)
  return `${JSON.stringify({ return: await askAgent(pieces.join(' ')) })}\n`
}

/** No input, no stderr, no escaping, a poll every tenth of the timeout, and 0 for a process that was killed. */
async function virtProbe(args, pod) {
  const { values, positionals } = parse(args, ['domainName', 'timeoutSeconds', 'command'])
  if (values.domainName !== DOMAIN || !pod.hasDomain) throw new Error('Domain not found')
  const seconds = Number(values.timeoutSeconds ?? 1)
  const list = positionals.map((arg) => `"${arg}"`).join(',')
  const { pid } = await askAgent(
    `{"execute":"guest-exec","arguments":{"path":"${values.command}","arg":[${list}],"capture-output":true}}`,
  )
  const end = performance.now() + seconds * 1000
  while (performance.now() < end) {
    const status = await askAgent(JSON.stringify({ execute: 'guest-exec-status', arguments: { pid } }))
    if (status.exited) {
      process.exitCode = status.exitcode ?? 0
      return Buffer.from(status['out-data'] ?? '', 'base64').toString()
    }
    // A test of many commands may cap the pause.
    await sleep(Math.min(seconds * 100, world.longestPauseMs ?? Infinity))
  }
  throw new Error(`Timed out waiting for guest pid [${pid}] for command [${values.command}] to exit`)
}

function exec([name, tool, ...args]) {
  const pod = world.pods.find((each) => each.name === name)
  if (!pod || flags.container !== 'compute') throw new Error(`Error from server (NotFound): pods "${name}" not found`)
  if (args.some((arg) => arg.length >= 128 * 1024)) throw new Error('exec: argument list too long')
  if (!world.tools.includes(tool)) throw new Error(`exec: "${tool}": executable file not found in $PATH`)
  return tool === 'virsh' ? virsh(args, pod) : virtProbe(args, pod)
}

try {
  if (flags.context !== world.context) throw new Error(`error: context "${flags.context}" does not exist`)
  if (world.forbidden === words[0]) throw new Error('Error from server (Forbidden): User "ci" cannot do that')
  console.log(await { get, exec }[words[0]](words.slice(1)))
} catch (error) {
  console.error(error.message)
  process.exitCode = 1
}
