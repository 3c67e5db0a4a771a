// Certificates as PEM text in a stored JSON file.
import * as z from 'zod/mini'
import { type Certificate, holdsCertificates, parseCertificates, toPem } from './certificate.js'

const holdsPem = z.string().check(z.refine(holdsCertificates))
export const certificate = z.codec(holdsPem, z.custom<Certificate>(), {
  decode: (text) => parseCertificates(text)[0] as Certificate,
  encode: ({ pem }) => pem,
})
export const certificates = z.codec(z.union([z.literal(''), holdsPem]), z.custom<Certificate[]>(), {
  decode: parseCertificates,
  encode: toPem,
})
