// A stand-in for a kubelet from 1.36, which serves a changed pair to every client. The argument is a bundle of watchInodes.
import { readFileSync } from 'node:fs'
import { createServer } from 'node:tls'

const { watchInodes } = (await import(process.argv[2])).default
const files = ['crt', 'key'].map((type) => `/var/lib/kubelet/pki/kubelet.${type}`)

function readPair() {
  const [cert, key] = files.map((file) => readFileSync(file))
  return { cert, key }
}

const server = createServer(readPair(), (socket) => socket.on('error', () => {}).end()).listen(10250)
watchInodes(files, () => {
  try {
    server.setSecureContext(readPair())
  } catch {
    // Like a kubelet, it keeps the pair that it has.
  }
})
