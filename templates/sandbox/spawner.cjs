// Runs the sandbox nodes' commands. Forking costs in proportion to the parent's memory, so the parent is kept this small.
const { spawn } = require('node:child_process')

const children = new Map()
const report = (message) => process.send(message, () => {})

function run({ id, command, cwd, env }) {
  const child = spawn('/bin/sh', ['-c', command], { cwd, env })
  children.set(id, child)
  child.on('error', (error) => report({ id, type: 'stderr', data: Buffer.from(`${error.message}\n`) }))
  child.stdin?.on('error', () => {})
  for (const type of ['stdout', 'stderr']) child[type]?.on('data', (data) => report({ id, type, data }))
  child.on('close', (code, signal) => {
    children.delete(id)
    report({ id, type: 'exit', status: signal ?? (code < 0 ? 126 : code) })
  })
}

process.on('message', (message) => {
  const child = children.get(message.id)
  if (message.type === 'run') run(message)
  else if (message.type === 'kill') process.kill(-process.pid, 'SIGUSR2')
  else if (message.type === 'stdin') child?.stdin?.write(message.data)
  else child?.stdin?.end()
  // As under sshd, a command outlives its connection, and finds that nobody reads its output.
  if (message.type === 'hang-up') for (const stream of [child?.stdout, child?.stderr]) stream?.destroy()
})

// This process leads the commands' process group. SIGUSR2 ends all of the group but this process, which catches it.
process.on('SIGUSR2', () => report({ type: 'killed' }))
// However the parent ends, no command outlives it.
process.on('disconnect', () => process.kill(-process.pid, 'SIGKILL'))
