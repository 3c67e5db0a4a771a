// The least that an HTTPS service can do: read the body, and answer. Usage: https-server.js CERTIFICATE KEY
import { readFileSync } from 'node:fs'
import { createServer } from 'node:https'

const [cert, key] = process.argv.slice(2).map((path) => readFileSync(path))
const server = createServer({ cert, key }, (request, response) => request.resume().on('end', () => response.end('{}')))
server.listen({ host: '127.0.0.1', port: 0, backlog: 1024 }, () => {
  console.log(JSON.stringify({ url: `https://127.0.0.1:${server.address().port}` }))
})
