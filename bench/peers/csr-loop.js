// Writes one ready-made certificate and an approval to each kubelet-serving CSR: csr-loop.js CERTIFICATE AT-A-TIME
import { readFileSync } from 'node:fs'
import { CSRS, call, each, listCsrs } from './kube-api.js'

const certificate = readFileSync(process.argv[2], 'base64')
const conditions = [{ type: 'Approved', status: 'True', reason: 'Bare' }]

await each(await listCsrs(), Number(process.argv[3]), async ({ metadata: { managedFields: _, ...metadata }, spec }) => {
  const path = `${CSRS}/${metadata.name}`
  const signed = await call('PUT', `${path}/status`, { metadata, spec, status: { certificate } })
  await call('PUT', `${path}/approval`, { ...signed, status: { certificate, conditions } })
})
